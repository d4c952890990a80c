"""`evaluate`, `render` and `export` on a real run, which may be someone else's."""

import json
import shutil
import sys
from pathlib import Path

import gymnax
import mlflow
import numpy as np
import onnx
import pandas as pd
import pytest
import yaml
from mlflow.pyfunc import scoring_server
from numpy.testing import assert_allclose
from PIL import Image
from policy.actors import KINDS, observations, onnx_inputs, saved
from safetensors.numpy import save_file
from tiny import slow_if, tiny

import evosweep
from evosweep.cli.main import main

LINE = """
import dataclasses
import numpy as np
import toy_envs
from os import mkdir

def make(steps=5, dtype="uint8"):
    def render(value):
        return np.full((2, 4, 3), 40 * int(value[0]), dtype)

    return dataclasses.replace(toy_envs.counter(steps), render=render)
"""
MARKING = "open('marker', 'w')\ndef make(): pass\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project := tmp_path_factory.mktemp("project"))
        Path("line.py").write_text(LINE)
        evosweep.train(tiny("es", "env.factory=line.make", "run_dir=run", "generations=1"))
    return project


@pytest.fixture(autouse=True)
def _project(trained, tmp_path, _own_working_folder):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)


def change_env(**changes):
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config["env"] |= changes
    Path("run/config.yaml").write_text(yaml.safe_dump(config))


def test_evaluate_scores_new_episodes_and_says_what_it_imports(capsys, messages):
    """The rewards are u, u + 1, …, u + 4 for a uniform u, whatever the actions."""
    assert main(["evaluate", "run", "--episodes", "1e3", "--json"]) == 0
    scored = json.loads(capsys.readouterr().out)
    assert scored["episodes"] == 1000
    assert scored["return_stderr"] == pytest.approx(5 / np.sqrt(12 * 1000), rel=0.1)
    assert scored["return_mean"] == pytest.approx(12.5, abs=4 * scored["return_stderr"])
    assert f"custom environment line.make from {Path.cwd() / 'line.py'}" in messages.text
    assert "has changed" not in messages.text

    Path("line.py").write_text(f"{LINE}# edited\n")
    assert main(["evaluate", "run", "--episodes", "1e3", "--json", "--seed", "1"]) == 0
    assert json.loads(capsys.readouterr().out)["return_mean"] != scored["return_mean"]
    assert "source of line.make has changed" in messages.text


def test_render_shows_each_state_of_one_episode(messages):
    assert main(["render", "run", "--out", "films/é 1.gif", "--fps", "10"]) == 0
    assert "custom environment line.make" in messages.text
    with Image.open("films/é 1.gif") as film:
        assert (film.size, film.n_frames, film.info["duration"]) == ((200, 100), 6, 100)
        for frame in range(6):
            film.seek(frame)
            assert film.convert("RGB").getpixel((0, 0)) == (40 * frame,) * 3


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"factory": "toy_envs.counter"}, [], "cannot draw itself"),
        ({"params": {"dtype": "float32"}}, [], "render must give a uint8 array"),
        ({}, ["--out", "film.mp4"], "ends in .gif"),
        ({}, ["--fps", "0"], "--fps"),
        ({}, ["--steps", "1e6"], "--steps"),
    ],
)
def test_render_says_why_it_cannot(changes, arguments, message, capsys):
    change_env(**changes)
    assert main(["render", "run", "--out", "film.gif", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().glob("film*"))


def test_render_replaces_its_own_films_and_no_other(capsys):
    def render(*arguments):
        return main(["render", "run", "--out", "film.gif", *arguments])

    Image.new("RGB", (200, 100), "red").save("film.gif", loop=0)
    mine = Path("film.gif").read_bytes()
    assert render() == 2
    assert "film.gif does not have evosweep's mark" in capsys.readouterr().err
    assert Path("film.gif").read_bytes() == mine

    Path("film.gif").unlink()
    assert render("--steps", "1") == 0
    Path("line.py").write_text(LINE.replace("40 * int(value[0])", "99"))
    assert render("--steps", "1") == 0


def test_an_environment_that_no_longer_suits_the_policy_is_refused(capsys):
    change_env(factory="toy_envs.reach", params={"discrete": True})
    assert main(["evaluate", "run"]) == 2
    assert "the environment has Box(-3, 3, (1,)) and Discrete(n=2)" in capsys.readouterr().err


@pytest.mark.parametrize("command", [["evaluate"], ["render", "--out", "film.gif"]])
@pytest.mark.parametrize(
    ("factory", "params", "reason"),
    [
        ("shutil.copy", {"src": "line.py", "dst": "marker"}, "installed"),
        ("line.mkdir", {"path": "marker"}, "only imports"),
        ("run.theirs.make", {}, "code is in the run folder"),
    ],
)
def test_a_run_folder_cannot_choose_what_is_executed(command, factory, params, reason, capsys):
    Path("run/theirs.py").write_text(MARKING)
    change_env(factory=factory, params=params)
    assert main([*command, "run"]) == 2
    assert reason in capsys.readouterr().err
    assert not Path("marker").exists()


def test_code_in_the_run_folder_runs_only_when_it_is_trusted(monkeypatch, capsys):
    Path("run/line.py").write_text(f"open('marker', 'w').close()\n{LINE}")
    monkeypatch.chdir("run")
    evosweep.load_run(".").schedule()
    evosweep.load_policy(".")
    assert main(["evaluate", "."]) == 2
    assert "pass --trust" in capsys.readouterr().err
    assert not Path("marker").exists()
    assert main(["evaluate", ".", "--trust"]) == 0
    assert Path("marker").exists()


@pytest.mark.slow
def test_a_registered_model_loads_by_name_and_is_linked_to_its_run(monkeypatch):
    Path("line.py").unlink()  # an export needs no environment
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path.cwd()}/mlflow.db")
    obs = np.linspace(-3, 3, 7, dtype="f4")[:, None]
    actions = []
    for _ in range(2):
        assert main(["export", "run", "--out", "out", "--register", "été 1"]) == 0
        policy = evosweep.load_policy("run")
        actions.append(policy.act(obs)[0])
        changed = policy.get_weights() | {"weights/output/bias": np.ones(1, "f4")}
        save_file(changed, "run/policy/weights.safetensors")

    assert np.abs(actions[0] - actions[1]).min() > 0.1
    for version, expected in (("1", actions[0]), ("2", actions[1]), ("latest", actions[1])):
        model = mlflow.pyfunc.load_model(f"models:/été 1/{version}")
        assert_allclose(model.predict({"obs": obs})["action"], expected, atol=1e-5)
    client = mlflow.MlflowClient()
    source = client.get_run(client.get_model_version("été 1", "1").run_id)
    assert source.data.tags["evosweep.run_id"] == evosweep.load_run("run").manifest["run_id"]
    assert sorted(path.name for path in Path("out").iterdir()) == ["mlflow_model", "policy.onnx"]


@pytest.mark.parametrize("kind", slow_if(["recurrent", "dictionary"], "dictionary"))
def test_the_mlflow_model_casts_what_it_can_and_needs_no_evosweep(kind):
    one = KINDS[kind]
    assert main(["export", str(saved(Path("alone"), one)), "--out", "out"]) == 0
    model, obs = mlflow.pyfunc.load_model("out/mlflow_model"), observations(one, 3)
    memory = {"state_in": np.zeros((3, 5), "f4")} if one.memory_size else {}
    inputs = onnx_inputs(one, obs) | memory
    assert model.metadata.signature.inputs.input_names() == list(inputs)
    expected, _ = evosweep.load_policy("alone").act(obs)
    request = json.dumps({"inputs": {name: x.tolist() for name, x in inputs.items()}})
    for given in (
        inputs,
        {name: x.astype(float) for name, x in inputs.items()},
        pd.DataFrame({name: list(x) for name, x in inputs.items()}),
        scoring_server.infer_and_parse_data(json.loads(request), model.metadata.get_input_schema()),
    ):
        assert_allclose(model.predict(given)["action"], expected, atol=1e-5)
    with pytest.raises(ValueError, match="needs a batch of shape"):
        model.predict({name: x[None] for name, x in inputs.items()})
    assert "import evosweep" not in Path("out/mlflow_model/code/evosweep_model.py").read_text()
    assert not list(Path("out").rglob("*.pkl"))
    assert main(["export", "alone", "--out", "out"]) == 0  # over what loading has left there


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--out", "line.py"], "line.py cannot be written"),
        (["run", "--out", "mine"], "not an MLflow model"),
        (["run", "--out", "out", "--register", "a/b"], "--register"),
        (["run", "--out", "out", "--register", ""], "--register"),
        (["run/policy", "--out", "out", "--register", "a"], "not a run folder"),
        (["nowhere", "--out", "out"], "not a run folder"),
    ],
)
def test_export_refuses_and_leaves_all_as_it_was(arguments, message, capsys):
    Path("mine/mlflow_model").mkdir(parents=True)
    before = sorted(Path().rglob("*"))
    assert main(["export", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert sorted(Path().rglob("*")) == before


def test_export_replaces_nothing_that_it_did_not_write(capsys):
    assert main(["export", "run", "--out", "ours"]) == 0
    graph = onnx.load("ours/policy.onnx")
    graph.producer_name = "pytorch"
    mlflow.onnx.save_model(onnx.load("ours/policy.onnx"), "wrapped", pip_requirements=[])
    for name, content, blamed in (
        ("policy.onnx", graph.SerializeToString(), "policy.onnx"),
        ("policy.onnx", b"mine", "policy.onnx"),
        ("mlflow_model/model.onnx", graph.SerializeToString(), "mlflow_model"),
        ("mlflow_model/MLmodel", Path("wrapped/MLmodel").read_bytes(), "mlflow_model"),
        ("mlflow_model/notes.txt", b"mine", "mlflow_model/notes.txt"),
        ("mlflow_model/code/mine.py", b"mine", "mlflow_model/code/mine.py"),
    ):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("ours", "out")
        Path("out", name).write_bytes(content)
        assert main(["export", "run", "--out", "out"]) == 2
        assert f"--out: out/{blamed} " in capsys.readouterr().err
        assert Path("out", name).read_bytes() == content


def test_a_store_that_fails_leaves_the_export(monkeypatch, capsys):
    Path("mlflow.db").write_text("not a database")
    assert main(["export", "run", "--out", "out", "--register", "a"]) == 1
    assert "out is written, but was not registered" in capsys.readouterr().err
    assert Path("out/policy.onnx").exists()


def test_export_without_its_extra_gives_the_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert main(["export", "run", "--out", "out"]) == 2
    assert "pip install 'evosweep[onnx]'" in capsys.readouterr().err


@pytest.mark.slow
def test_another_environment_is_scored_within_the_runs_own_time_limit():
    settings = "env=pendulum", "env.max_steps=3", "learner=es", "generations=1", "trackers=[]"
    run = evosweep.train([*settings, "learner.hidden_sizes=[]", "run_dir=short"])
    scores = evosweep.evaluate(run, env=lambda: gymnax.make("Pendulum-v1"))
    assert scores["return_mean"] == pytest.approx(evosweep.evaluate(run)["return_mean"])
