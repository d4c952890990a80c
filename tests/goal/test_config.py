"""The keys that name metrics, weights and annealing."""

from pathlib import Path

import pytest
from tiny import job_of, tiny

from evosweep import InputError
from evosweep.config.compose import compose
from evosweep.config.overrides import compose_with
from evosweep.config.resolve import resolve
from evosweep.record.reader import load_run

STORED = Path(__file__).parents[1] / "stored/format_1"


def resolved(*overrides, learner="ppo", **keywords):
    return resolve(compose_with(tiny(learner, *overrides, env="ledger"), keywords))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("fitness=pash", "fitness: .* no metric 'pash'. Choose from: return, average, .*, total"),
        ("constraints.pash.max=1", "constraints.pash: .* no metric 'pash'"),
        ("constraints.push=1", r"constraints.push: expected \{max"),
        ("constraints.push={min:2,max:1}", r"constraints.push: min \(2\) must not be more"),
        ("constraints.push.most=1", "constraints.push.most: unknown key"),
        ("pareto=[push,-push]", "pareto: expected two or more different metrics"),
        ("reward.pash=1", "reward.pash: .* Choose from: task, average"),
        ("metrics.pash=max", "metrics.pash: .* no metric"),
        ("metrics.push=median", "metrics.push: .* 'sum', 'mean', 'last' or 'max'"),
        ("reward.push=1 space.reward.push={low:0,high:1}", "reward.push fixes a value that space"),
        ("space.reward.push={low:-1,high:1,scale:log}", "cannot reach zero"),
        ("space.reward={low:0,high:1}", "space.reward.high: expected {low"),
        ("scoring.params.rat=2", "scoring.params.rat: .* Did you mean 'rate'"),
        ("scoring.params.discrete=true", "scoring.params: they change the action_space"),
        ("anneal.learning_rate=0", "anneal.learning_rate: .* no such hyperparameter"),
        ("anneal.discount=2", "anneal.discount: .* less than or equal to 1"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        resolved(*overrides.split())


def test_a_learner_that_could_not_follow_a_key_refuses_it():
    with pytest.raises(InputError, match=r"reward\.push: learner=es takes no gradients"):
        resolved("reward.push=1", learner="es")
    with pytest.raises(InputError, match=r"scoring\.actions: .* deterministic"):
        job_of(tiny("td3", "scoring.actions=sampled"))


def test_every_spelling_gives_one_run_and_its_record_resolves_to_itself():
    typed = resolved(
        *("fitness=-parts_peak", "metrics.parts_peak=max", "metrics.push=sum", "reward.task=0"),
        *("space.reward.parts_peak={low:-1,high:1}", "scoring.params.rate='2'", "anneal.lr=0"),
        "constraints.parts_peak.max=1",
    )
    passed = resolved(
        fitness="-parts/peak",
        metrics={"parts/peak": "max"},
        reward={"task": 0.0, "push": None},
        space={"reward": {"parts/peak": {"low": -1, "high": 1}}},
        scoring={"params": {"rate": 2}},
        anneal={"lr": 0},
        constraints={"parts/peak": {"max": 1}, "push": None},
    )
    again = resolve(typed.as_dict())
    assert typed.name == passed.name == again.name and again.as_dict() == typed.as_dict()
    assert typed.config.fitness == "-parts/peak"
    for each in (typed, again):
        weight = each.scheduler.space["reward.parts_peak"]
        assert weight.decode(weight.perturb(0.5, 0.8)) == pytest.approx(-0.2)


def test_annealing_makes_the_length_part_of_the_run_unless_it_has_its_own():
    def names(*overrides):
        return {resolved("anneal.lr=0", f"generations={n}", *overrides).name for n in (4, 8)}

    assert len(names()) == 2 and len(names("anneal_generations=4")) == 1


def test_a_warm_start_normalizes_observations_only_if_its_policy_did():
    source = STORED / "erl_ga"
    assert not load_run(source).config["learner"]["normalize_observations"]
    learner = resolve(compose(["learner=erl_ga", "env=pendulum", f"init_policy={source}"]))
    assert not learner.config.learner.normalize_observations
