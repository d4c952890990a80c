"""What `auto` means for a new run."""

from pathlib import Path

import pytest

from evosweep import InputError
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve


def resolved(*overrides):
    return resolve(compose(overrides))


def test_a_new_run_searches_with_all_that_helps():
    config = resolved().config
    assert (config.scheduler.name, config.first_draw) == ("branching", "spread")
    assert (config.champion.finalists, config.champion.history) == (8, True)
    assert resolved().fingerprint == resolved("scheduler=branching").fingerprint


@pytest.mark.parametrize("setting", ["perturb_factor=0.5", "perturb_factors.lr=0.5", "name=pbt"])
def test_a_key_of_pbt_chooses_it(setting):
    named = resolved("scheduler=pbt", f"scheduler.{setting}")
    assert resolved(f"scheduler.{setting}").as_dict() == named.as_dict()


def test_a_project_can_have_another_default_scheduler():
    Path("conf/scheduler").mkdir(parents=True)
    Path("conf/scheduler/auto.yaml").write_text("defaults: [pbt, _self_]\nperturb_factor: 0.7")
    assert resolved().config.scheduler.perturb_factor == 0.7


def test_a_key_of_noise_aware_chooses_it_but_not_beside_one_of_pbt():
    assert resolved("scheduler.gap=2").config.scheduler.gap == 2
    with pytest.raises(InputError, match=r"scheduler\.gap"):
        resolved("scheduler.gap=2", "scheduler.perturb_factor=0.5")
    with pytest.raises(InputError, match=r"scheduler\.perturb_factor"):
        resolved("scheduler=noise_aware", "scheduler.perturb_factor=0.5")


@pytest.mark.parametrize(
    ("setting", "rounds"),
    [
        ("fitness_episodes=12", 3),
        ("fitness_episodes=10", 2),
        ("fitness_episodes=17", 1),
        ("population=1", 1),
        ("scheduler=branching", 1),
    ],
)
def test_rounds_have_at_least_four_episodes_and_an_order_to_settle(setting, rounds):
    assert resolved("scheduler=pbt", setting).config.fitness_rounds == rounds
