"""Each mistake gets exit status 2 and one line that names the key, and leaves nothing behind."""

import re

import pytest

from evosweep.cli.main import main

MISTAKES = {
    "populaton=4": r"populaton: unknown key. Did you mean 'population'\?",
    "+populaton=4": r"populaton: unknown key. Did you mean 'population'\?",
    "learner.discout=0.9": r"learner.discout: unknown key. Did you mean 'discount'\?",
    "scheduler=pbt scheduler.perturb_facter=0.1": r"scheduler.perturb_facter: .*'perturb_factor'",
    "learner=es scheduler.parent_fraction=0.5": ".* fixed has no .* scheduler=pb2 or scheduler=pbt",
    "eval.evry=2": r"eval.evry: unknown key. Did you mean 'every'\?",
    "space.discout={low:0.9,high:0.99}": r"space.discout: .* Did you mean 'discount'\?",
    "space.lr={low:0.1,high:0.01}": r"space.lr: low \(0.1\) must be less than high",
    "space.lr={low:0,high:0.1,scale:log}": "space.lr: a log scale cannot reach zero",
    "space.discount.high=1": "space.discount: a one_minus_log scale cannot reach 1",
    "space.discount={choices:[0.9,1.5]}": "space.discount: .* less than or equal to 1, got 1.5",
    "space.lr.scale=lg": "space.lr.scale: .* 'linear', 'log' or 'one_minus_log'",
    "space.lr=0.1": "space.lr: expected {low",
    "space.num_envs={choices:[8,16]}": "space.num_envs: .*shapes.* -m learner.num_envs=",
    "space.population={choices:[8,16]}": "space.population: .* -m population=",
    "learner.lr=0.1 space.lr.low=1e-5": "learner.lr fixes a value that space.lr searches",
    "learner.lr=-1": "learner.lr: .* greater than or equal to 0, got -1",
    "learner.lr=nan": "learner.lr: .*finite",
    "learner.minibatch_size=100": r"learner: learner.minibatch_size \(100\) must divide",
    "learner=sac": "learner: sac needs continuous actions",
    "learner=sac learner.agent=td4": r"learner.agent: there is no 'td4'. Did you mean 'td3'\?",
    "learner=es learner.elite_fraction=0.5": ".*openes does not use learner.elite_fraction",
    "learner=es learner.evolver=evosax learner.strategy=cmaes": "learner.strategy: .*'CMA_ES'",
    "learner=erl_ga learner.evolver=evosax env=pendulum": "learner.evolver: .*no injection",
    "learner=td3 learner.updates=often": "learner.updates: .* or 'per_step', got 'often'",
    "env=pendulam": r"env: there is no 'pendulam'. Did you mean 'pendulum'\?",
    "env=null": "a group such as env= takes a name",
    "env=gymnax": "env.name: a value is required",
    "env=gymnax env.name=CartPole-v7": "env.name: .* Did you mean 'CartPole-v1'",
    "population=0": "population: .* greater than or equal to 1",
    "reward=3": "reward: .* dictionary, got 3",
    "population=true": "population: expected a number",
    "scheduler=pbt population=6 devices=4": "devices: 4 do not divide population=6",
    "trackers=[mlfow]": r"trackers: there is no 'mlfow'. Did you mean 'mlflow'\?",
    "seed": "seed: ",
    "seed=1,2": "seed: several values need -m",
}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        pytest.param(text, expected, id=text, marks=[pytest.mark.slow] * ("evosax" in text))
        for text, expected in MISTAKES.items()
    ],
)
def test_a_mistake_is_named(arguments, expected, capsys, tmp_path):
    assert main(["train", *arguments.split()]) == 2
    # On a busy machine, a line of progress may come first.
    (line,) = (x for x in capsys.readouterr().err.splitlines() if not x.endswith("s so far."))
    assert re.match(f"error: {expected}", line), line
    assert not any(tmp_path.iterdir())
