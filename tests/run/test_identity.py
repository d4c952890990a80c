"""When a stored run is reused or continued, and when one is trained anew beside it."""

import dataclasses
import json
import os
import shutil
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy_learners
import yaml
from tiny import results, tiny
from toy_learners import ADDING

import evosweep
from evosweep import Box, Env, InputError, Step
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.overrides import as_settings, compose_with
from evosweep.config.resolve import resolve
from evosweep.core.errors import Interrupted
from evosweep.core.nested import merged
from evosweep.record.identity import PROGRAM, TRIAL, Code, compare
from evosweep.run.identity import digest_of_program, identify
from evosweep.run.training import train_run

slow = pytest.mark.slow
SCALE = 1.0
READING = """\
import numpy, toy_learners
def make():
    return toy_learners.adding(peak=float(numpy.loadtxt("peak.txt")))
"""
JAX = [*ADDING, "learner.factory=reading.make", "generations=1", "run_dir=null"]
WALKER = """\
class Walker:
    hyperparameters = {"stride": 1.0}
    def __init__(self, seed, hp):
        self.x = 0.0
    def train(self, seed, hp, steps):
        from terrain import SLOPE
        self.x += hp["stride"] * float(open("pace.txt").read()) * (SLOPE if self.x else 1)
    def score(self, seed, episodes):
        return [self.x] * episodes
    def save(self, folder):
        (folder / "x").write_text(repr(self.x))
    def load(self, folder):
        self.x = float((folder / "x").read_text())
"""
TRAINER = [
    *("learner=custom", "learner.factory=walker.Walker", "scheduler=fixed", "population=1"),
    *("generations=2", "steps_per_generation=1", "trackers=[]", "trainer.check=false"),
]


def write(**texts):
    for name, text in texts.items():
        Path(".".join(name.rsplit("_", 1))).write_text(text)


def score(run):
    return run.summary["champion"]["return_mean"]


def starts(run):
    return [attempt["resumed_from"] for attempt in run.manifest["attempts"]]


def interrupt(overrides, after=1):
    signals = iter([0] * after + [signal.SIGTERM])
    with pytest.raises(Interrupted):
        train_run(compose(overrides), lambda: next(signals))


def edit_code(run, **changed):
    manifest = json.loads((file := run.path / "manifest.json").read_text())
    file.write_text(json.dumps(manifest | {"code": manifest["code"] | changed}))


def program(*overrides, **keywords):
    return identify(resolve(compose_with(overrides, keywords))).results[PROGRAM]


def scaled(table=(0.0, 1.0), high=1, max_steps=3):
    table = np.asarray(table, "f4")

    def step(key, time, action):
        return time + 1, Step(jnp.zeros(1), SCALE * jnp.asarray(table)[time], False)

    return Env(lambda key: (0, jnp.zeros(1)), step, Box(0, 1, (1,)), Box(0, high, (1,)), max_steps)


def test_whatever_an_environment_reads_is_in_the_program(monkeypatch):
    def of(env):
        return program(*tiny("es"), env=env)

    large = np.zeros(5000)
    changed = np.where(np.arange(5000) == 2500, 1e-6, large)
    programs = [of(env) for env in (scaled(large), scaled(changed), scaled(large, high=2))]
    assert of(scaled(large)) == programs[0]
    monkeypatch.setitem(globals(), "SCALE", 1.000001)
    assert len({*programs, of(scaled(large))}) == 4


def test_a_program_is_the_same_however_jax_shares_and_names_its_functions():
    """In a process that has traced much, JAX forgets a function and makes a second copy of it."""

    def scaling(factor):
        inner = jax.jit(lambda x: factor * x)
        return jax.jit(lambda x: inner(x) + 1)

    def program(first, second):
        return jax.jit(lambda x: second(first(x))).lower(1.0).as_text()

    shared, copied = program(*[scaling(2)] * 2), program(scaling(2), scaling(2))
    assert shared.count("func.func") < copied.count("func.func")
    others = program(scaling(2), scaling(3)), program(scaling(3), scaling(2))
    assert digest_of_program(shared) == digest_of_program(copied)
    assert len({digest_of_program(x) for x in (shared, *others)}) == 3


def test_a_custom_gradient_is_in_the_program():
    def descending(slope):
        loss = jax.custom_vjp(jnp.square)
        loss.defvjp(lambda x: (x**2, x), lambda x, g: (slope * x * g,))

        def step(key, state, hp):
            return state | {"total": state["total"] - hp["rate"] * jax.grad(loss)(1.0)}, {}

        return dataclasses.replace(toy_learners.adding(), step=step)

    first, again, other = (program(*ADDING, learner=descending(x)) for x in (2.0, 2.0, 3.0))
    assert first == again != other


def test_jax_code_is_reused_and_extended_while_its_program_is_the_same(messages):
    write(reading_py=READING, peak_txt="0.25")
    first = evosweep.train(JAX)
    write(reading_py=f"{READING}\nUNUSED = 1")
    assert evosweep.train(JAX).manifest == first.manifest
    assert "reused, since its config and its traced program are the same" in messages.text

    write(peak_txt="0.125")
    second = evosweep.train(JAX)
    assert (score(first), score(second)) == (0.25, 0.125)
    assert f"Training anew in {second.path}: {first.path} has the same config, but" in messages.text
    with pytest.raises(InputError, match=r"the traced program differs.*--changed-code"):
        evosweep.train(JAX, run_dir=first.path)

    write(peak_txt="0.25")
    longer = evosweep.train(JAX, generations=2)
    assert longer.path == first.path and starts(longer) == [0, 1]
    assert longer.manifest["attempts"][-1]["exact"]


def test_a_default_that_has_changed_makes_another_run():
    run = evosweep.train(ADDING, generations=1, run_dir=None)
    stored = run.path / "config.yaml"
    stored.write_text(stored.read_text().replace("actions: greedy", "actions: sampled"))
    assert evosweep.train(ADDING, generations=1, run_dir=None).path != run.path
    with pytest.raises(InputError, match=r"differs in scoring\.actions sampled → greedy"):
        evosweep.train(ADDING, generations=1, run_dir=run.path)


def test_a_backup_beside_a_run_is_left_alone():
    run = evosweep.train(ADDING, generations=1, run_dir=None)
    backup = run.path.rename(f"{run.path}-backup")
    assert evosweep.train(ADDING, generations=2, run_dir=None).path == run.path
    assert evosweep.load_run(backup).manifest == run.manifest


def test_a_resume_from_elsewhere_keeps_the_hash_of_the_script_that_began_the_run():
    run = evosweep.train(ADDING, generations=1)
    edit_code(run, sources={"began.py": "then"})
    assert evosweep.resume("run", generations=2).manifest["code"]["sources"]["began.py"] == "then"


@pytest.mark.slow
def test_a_doubt_lets_an_unfinished_run_go_on_but_no_finished_one_come_back(messages):
    write(reading_py=READING, peak_txt="0.25")
    interrupt([*JAX, "generations=3"])
    [folder] = Path("runs/default").iterdir()
    elsewhere = {"toolchain": "another", "results": {PROGRAM: "another"}}
    edit_code(evosweep.load_run(folder), **elsewhere)
    run = evosweep.train(JAX, generations=3)
    last = run.manifest["attempts"][-1]
    assert starts(run) == [0, 1] and not last["exact"]
    assert last["differences"] == ["the traced program differs under other libraries or hardware"]

    edit_code(run, **elsewhere)
    with pytest.raises(InputError, match=r"other libraries.*evosweep resume \S+, or"):
        evosweep.train(JAX, generations=3, run_dir=folder)
    assert starts(evosweep.resume(folder, generations=4)) == [0, 1, 3]
    assert evosweep.train(JAX, generations=4).path != folder
    assert "its code may have changed while it trained" in messages.text


def test_jax_code_that_calls_python_is_tried_out():
    paid = {"each": 1.0}

    def step(key, state, hp):
        pay = jax.pure_callback(lambda: np.float32(paid["each"]), jnp.float32(0))
        return state | {"total": state["total"] + pay}, {}

    asked = {"learner": dataclasses.replace(toy_learners.adding(), step=step), "generations": 1}
    asked |= {"scheduler": "fixed", "space": {"rate": None}}
    named = evosweep.train(ADDING, **asked)
    assert named.manifest["code"]["python"] == ["a call of Python from JAX"]
    assert evosweep.train(ADDING, **asked).manifest == named.manifest
    paid["each"] = 100.0
    with pytest.raises(InputError, match="the trial differs"):
        evosweep.train(ADDING, **asked)


def test_printing_from_jax_leaves_the_program_a_proof():
    def step(key, state, hp):
        jax.debug.print("{}", state)
        return state | {"total": hp["rate"]}, {}

    learner = dataclasses.replace(toy_learners.adding(), step=step)
    assert identify(resolve(compose_with(ADDING, {"learner": learner}))).python == []


@pytest.mark.slow
def test_a_run_that_a_callback_ended_stands_only_for_that_callback():
    def until(last):
        return lambda report: report.generation == last

    first = evosweep.train(ADDING, callback=until(1))
    assert evosweep.train(ADDING, callback=until(1)).manifest == first.manifest
    with pytest.raises(InputError, match="the callback has changed"):
        evosweep.train(ADDING, callback=until(3))
    run = evosweep.resume("run", callback=until(3), changed_code=True)
    assert run.summary["generations"] == 3 and not run.manifest["attempts"][-1]["exact"]

    unnamed = [evosweep.train(ADDING, callback=until(n), run_dir=None) for n in (1, 1, 2)]
    assert [run.summary["generations"] for run in unnamed] == [1, 1, 2]
    assert len({run.path for run in unnamed}) == 3


@pytest.fixture
def walker():
    write(walker_py=WALKER, terrain_py="SLOPE = 1", pace_txt="1")


def test_a_finished_trainer_comes_back_only_if_it_is_named_and_unchanged(walker, messages):
    first = evosweep.train(TRAINER)
    assert evosweep.train(TRAINER).path == Path(f"{first.path}-2")
    assert (
        f"and it has a trainer. To reuse or extend it: evosweep resume {first.path}"
        in messages.text
    )

    write(terrain_py="SLOPE = 1  # level")
    assert evosweep.train(TRAINER, run_dir=first.path).manifest == first.manifest
    assert "it computes what it did" in messages.text

    before = results_of(first)
    write(terrain_py="SLOPE = 3", pace_txt="10")  # a trial of one step never meets the slope
    with pytest.raises(InputError, match=r"terrain\.py has changed; the trial's score differs"):
        evosweep.resume(first, generations=3)
    assert results_of(first) == before

    assert main(["resume", str(first.path), "generations=3", "--changed-code"]) == 0
    run = evosweep.load_run(first.path)
    assert score(run) == 1 + 1 + 10 * 3
    assert "terrain.py has changed" in run.manifest["attempts"][-1]["differences"]


def results_of(run):
    return {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}


@slow
@pytest.mark.parametrize(
    ("edit", "expected", "attempts"),
    [({}, 2, [0, 1]), ({"pace_txt": "10"}, 20, [0]), ({"terrain_py": "SLOPE = 3"}, 4, [0])],
)
def test_an_unfinished_trainer_goes_on_only_if_the_check_holds(walker, edit, expected, attempts):
    interrupt(TRAINER)
    write(**edit)
    run = evosweep.train(TRAINER)
    assert (score(run), starts(run)) == (expected, attempts)


@slow
def test_a_sweep_reuses_a_trainer_s_run_until_its_data_changes(walker, capsys):
    def sweep():
        assert main(["train", "-m", *TRAINER, "seed=0,1"]) == 0
        return sorted(score(evosweep.load_run(run)) for run in Path("runs/default").iterdir())

    assert sweep() == sweep() == [2, 2]
    write(pace_txt="10")
    capsys.readouterr()
    assert sweep() == [2, 2, 20, 20]
    assert capsys.readouterr().out.count("-2") >= 2  # the table has the new folders
    assert sweep() == [2, 2, 20, 20]


@slow
def test_a_script_notices_an_edit_of_a_simulator_that_a_string_names():
    script = (
        "import evosweep, gymnasium\n"
        "def make():\n"
        "    gymnasium.register('Mine-v0', 'mine:Mine')\n"
        "    return gymnasium.make('Mine-v0')\n"
        f"evosweep.train({tiny('es', 'run_dir=run')}, env=make, generations=1)\n"
    )
    mine = (
        "import gymnasium, numpy as np\n"
        "class Mine(gymnasium.Env):\n"
        "    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))\n"
        "    def reset(self, seed=None, options=None):\n"
        "        return np.zeros(1, 'f4'), {}\n"
        "    def step(self, action):\n"
        "        return np.zeros(1, 'f4'), 1.0 + (action[0] == 0.5), True, False, {}\n"
    )

    def run(script, mine):
        write(script_py=script, mine_py=mine)
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "script.py"]
        return subprocess.run(command, env=environment, capture_output=True, text=True).stderr

    assert "Finished 1 generation" in run(script, mine)
    longer = script.replace("generations=1)", "generations=2)")
    assert "Resuming after generation 1" in run(longer, mine)
    assert "mine.py has changed" in run(longer, mine.replace("0.5", "0.25"))  # which no trial meets


def test_resume_needs_no_command_and_gives_the_run_that_was_never_stopped(capsys):
    whole = evosweep.train(ADDING, generations=5, run_dir="whole")
    interrupt(ADDING, after=2)
    assert main(["resume", "run"]) == 0
    assert main(["resume", "run", "generations=5"]) == 0
    assert results(Path("run")) == results(whole.path)
    assert starts(evosweep.load_run("run")) == [0, 2, 4]

    for setting, message in [
        ("population=8", "differs in population 4 → 8"),
        ("population=8", "evosweep fork"),
        ("generations=2", "never shortened"),
        ("run_dir=other", "resumed where it is"),
        ("generatons=9", "Did you mean 'generations'"),
        ("generations", "expected NAME=VALUE"),
    ]:
        assert main(["resume", "run", setting]) == 2
        assert message in capsys.readouterr().err
    assert results(Path("run")) == results(whole.path)


@pytest.mark.slow
def test_resume_finds_objects_in_the_run_in_their_module_or_in_its_arguments():
    run = evosweep.train(ADDING, learner=toy_learners.adding(), generations=1)
    assert starts(evosweep.resume(run, generations=2)) == [0, 1]
    with pytest.raises(InputError, match="Pass it again from Python"):
        evosweep.resume("run", generations=3)
    assert starts(evosweep.resume("run", ["generations=3"], learner=toy_learners.adding()))[-1] == 2

    evosweep.train(ADDING, learner=toy_learners.adding, generations=1, run_dir="found")
    assert main(["resume", "found", "generations=2"]) == 0


def test_resume_takes_a_budget_in_place_of_the_generations():
    evosweep.train(ADDING, generations=1)
    each = 4 * (3 + 2 * 5)
    run = evosweep.resume("run", stop={"env_steps": 6 * each})
    assert (run.summary["generations"], run.config["generations"]) == (6, None)


def test_resume_reads_a_variable_again_but_not_for_a_stranger_s_run(monkeypatch):
    monkeypatch.setenv("PEAK", "0.25")
    evosweep.train([*ADDING, "learner.params.peak=${oc.env:PEAK}"], generations=1)
    assert score(evosweep.resume("run", generations=2)) == 0.25
    monkeypatch.setenv("PEAK", "0.125")
    with pytest.raises(InputError, match="the traced program differs"):
        evosweep.resume("run", generations=3)
    stored = Path("run/config.yaml")
    stored.write_text(stored.read_text().replace("PEAK", "HOME"))
    with pytest.raises(InputError, match="asks to read your environment"):
        evosweep.resume("run", generations=3)


@pytest.mark.slow
def test_resume_takes_from_the_run_an_argument_that_no_record_holds():
    def make(table):
        return toy_learners.adding(peak=table[0])

    given = {"factory": make, "params": {"table": np.full(1000, 0.25)}}
    run = evosweep.train(ADDING, learner=given, generations=1)
    assert starts(evosweep.resume(run, generations=2)) == [0, 1]
    assert starts(evosweep.resume("run", learner=given, generations=3)) == [0, 1, 2]


@pytest.mark.parametrize(
    "stranger",
    [
        "learner.factory=run.planted.make",
        "scheduler={name:custom,factory:run.planted.make}",
        "env={suite:gymnasium,name:'run.planted:Mine-v0'}",
        "learner.network=run.planted.Net",
    ],
)
def test_resume_calls_no_code_that_lies_in_the_run_s_folder(stranger, capsys):
    run, settings = evosweep.train(ADDING, generations=1), as_settings([stranger], "")
    replaced = {name: {} for name in settings if name != "learner"}
    Path("run/config.yaml").write_text(yaml.dump(merged(run.config | replaced, settings)))
    Path("run/planted.py").write_text("open('called', 'w')")
    assert main(["resume", "run"]) == 2
    assert "whose code is in the run folder" in capsys.readouterr().err
    assert not Path("called").exists()


def test_the_manifest_has_the_libraries_that_the_code_imports_and_those_they_need():
    write(reading_py=f"{READING}def unused():\n    import hypothesis", peak_txt="1")
    versions = evosweep.train(JAX).manifest["versions"]
    assert all(versions[name] == version(name) for name in ("hypothesis", "sortedcontainers"))


def test_only_another_version_of_a_library_may_explain_another_trial():
    then = Code(["a trainer"], results={TRIAL: "1"}, libraries={"torch": "2"})
    plotting = dataclasses.replace(then, results={TRIAL: "2"}, libraries={"torch": "2", "x": "1"})
    upgraded = dataclasses.replace(plotting, libraries={"torch": "3"})
    assert compare(then, plotting).changes == ["the trial differs"]
    assert compare(then, upgraded).doubts and not compare(then, upgraded).changes


@slow
def test_an_import_that_was_added_excuses_no_other_program():
    write(reading_py=READING, peak_txt="0.25")
    first = evosweep.train(JAX)
    write(reading_py=f"{READING}def unused():\n    import pygments", peak_txt="0.125")
    with pytest.raises(InputError, match=r"the traced program differs\. To train"):
        evosweep.resume(first, generations=2)


@slow
def test_a_damaged_folder_beside_a_run_is_passed_over():
    first = evosweep.train(ADDING, generations=1, run_dir=None)
    for number, text in enumerate(["[]", "null", "{"]):
        (beside := Path(f"{first.path}-{number + 2}")).mkdir()
        (beside / "manifest.json").write_text(text)
    assert evosweep.train(ADDING, generations=1, run_dir=None).manifest == first.manifest


@slow
@pytest.mark.parametrize("kind", ["jax", "trainer"])
def test_a_run_needs_its_init_policy_only_until_it_has_a_checkpoint(walker, kind):
    write(
        adopting_py="import dataclasses, toy_learners\ndef make():\n    return dataclasses.replace("
        "toy_learners.adding(), adopt=lambda state, total: state | {'total': total})"
    )
    asked = TRAINER if kind == "trainer" else [*ADDING, "learner.factory=adopting.make"]
    evosweep.train(asked, generations=1, run_dir="source")
    whole = evosweep.train(asked, generations=4, run_dir="whole", init_policy="source")
    evosweep.train(asked, generations=1, run_dir="run", init_policy="source")
    moved = Path("source").rename("déjà vu")
    run = evosweep.resume("run", generations=2)
    assert starts(run) == [0, 1] and not run.manifest["attempts"][-1]["differences"]
    with pytest.raises(InputError, match="differs in init_policy_digest"):
        evosweep.resume("run", generations=3, init_policy=whole.path)

    shutil.rmtree("run/checkpoints")
    with pytest.raises(InputError, match="source no longer holds what this run"):
        evosweep.resume("run", generations=4)
    assert main(["resume", "run", "generations=4", f"init_policy={moved}"]) == 0
    assert score(evosweep.load_run("run")) == score(whole)


@slow
def test_a_replay_resumes_without_its_source_and_with_other_trackers_and_devices():
    evosweep.train(ADDING, generations=2, run_dir="source")
    evosweep.train(ADDING, scheduler={"name": "replay", "run": "source"}, generations=1)
    shutil.rmtree("source")
    changed = ["generations=2", "trackers=[]", "devices=2", "wandb.mode=offline"]
    assert main(["resume", "run", *changed]) == 0
    assert starts(evosweep.load_run("run")) == [0, 1]
