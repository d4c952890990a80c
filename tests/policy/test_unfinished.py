"""A run without a champion lends its best policy so far, also while it trains."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from policy.test_commands import LINE
from tiny import tiny
from toy_learners import ADDING
from trainers import climbing

import evosweep
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.core.errors import InputError, Interrupted
from evosweep.policy.loaded import read_best
from evosweep.record.policy import Entry, keep_entries, leaders, read_policy
from evosweep.run.training import train_run

ALONE = ("champion.finalists=1", "champion.history=false")


def interrupt(overrides, after, callback=None):
    with pytest.raises(Interrupted):
        train_run(compose(overrides), iter([0] * after + [signal.SIGTERM]).__next__, callback)
    return evosweep.load_run("run")


def fittest(run):
    row = run.members.loc[run.members["fitness"].idxmax()]
    return int(row["generation"]), int(row["member"])


def total(policy):
    [value] = policy.get_weights().values()
    return float(value)


@pytest.mark.slow
def test_a_learner_of_one_s_own_lends_its_fittest_while_it_trains_and_afterwards(messages):
    """A lone member gains 1 in each generation, far more than its noise, until it diverges."""
    settings = [*(x for x in ADDING if not x.startswith("space")), *ALONE, "generations=9"]
    settings += ["population=1", "+learner.params.unlucky_at=4", "fitness_episodes=50"]
    seen = []

    def look(report):
        if report.generation == 1:
            with pytest.raises(InputError, match="no policy yet: the run is running"):
                evosweep.load_policy("run")
        else:
            seen.append(total(evosweep.load_policy("run")))

    run = interrupt(settings, 4, look)
    assert seen == [1, 2, 3]  # a callback comes before its generation is stored
    assert "run has not finished (running). Using its best policy so far, member 0" in messages.text
    assert evosweep.evaluate(run, 1000)["return_mean"] == pytest.approx(3.5, abs=0.05)
    assert "(interrupted). Using its best policy so far, member 0 of generation 3" in messages.text

    messages.clear()
    assert total(evosweep.load_policy(evosweep.train(settings))) == 9
    assert "so far" not in messages.text


@pytest.mark.slow
def test_a_continued_run_lends_its_champion(messages):
    champion = total(evosweep.load_policy(evosweep.train([*ADDING, *ALONE, "generations=2"])))
    assert total(evosweep.load_policy(interrupt([*ADDING, *ALONE, "generations=9"], 2))) == champion
    assert "Using the champion that it had after generation 2." in messages.text


def test_a_policy_that_is_deleted_while_it_is_read_gives_way_to_the_next():
    run = interrupt([*ADDING, "champion.history=true", "generations=9"], 4)
    fitness, read = leaders(run), []

    def outgrown(folder):
        """The first goes before it is read, and the second after."""
        read.append(Entry(*map(int, folder.name.split("-"))))
        content = read_policy(folder) if len(read) > 1 else None
        if len(read) < 3:
            keep_entries(run.path, set(fitness) - set(read))
        return (content or read_policy(folder)) and folder

    assert read_best(run.path, outgrown) == run.path / read[-1].folder
    assert read == sorted(fitness, key=fitness.get, reverse=True)[:3]


@pytest.mark.slow
def test_a_trainer_lends_its_fittest(messages):
    climbing.copy_toys()
    alone = {"champion": {"finalists": 1}, "trainer": {"workers": 1}}
    with pytest.raises(Interrupted):
        climbing.train(stop=iter([0] * 3 + [signal.SIGTERM]).__next__, **alone)
    run = evosweep.load_run("run")
    walked = run.members.set_index(["generation", "member"])["train.distance"][fittest(run)]
    assert evosweep.load_trainer(run).state["distance"] == pytest.approx(walked)
    best = run.members["fitness"].max()
    assert evosweep.evaluate(run)["return_mean"] == pytest.approx(best, abs=0.1)
    assert messages.text.count("member {1} of generation {0}".format(*fittest(run))) >= 2
    with pytest.raises(InputError, match=r"^run/policies/\S+ holds what a trainer"):
        evosweep.load_policy(run)


@pytest.mark.slow
def test_the_commands_work_on_an_interrupted_run_and_say_so(capsys):
    Path("line.py").write_text(LINE)
    run = interrupt(tiny("es", "env.factory=line.make", "run_dir=run", "generations=9"), 3)
    generation, member = fittest(run)
    commands = [
        "evaluate run --json",
        "render run --out a.gif",
        "export run --out out --register a",
    ]
    for command in commands:
        assert main(command.split()) == 0
        said = capsys.readouterr()
        assert f"best policy so far, member {member} of generation {generation}" in said.err
        if "--json" in command:
            assert json.loads(said.out)["episodes"] == 4
    with Image.open("a.gif") as film:
        assert film.n_frames == 6
    obs = np.ones((1, 1), np.float32)
    [action] = onnxruntime.InferenceSession("out/policy.onnx").run(["action"], {"obs": obs})
    expected = evosweep.load_policy("run", generation=generation).act(obs)[0]
    np.testing.assert_allclose(action, expected, atol=1e-5)

    shutil.rmtree("run/policies")
    assert main(["evaluate", "run"]) == 2
    assert "no policy yet: the run is interrupted. Resume" in capsys.readouterr().err
