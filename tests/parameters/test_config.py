"""The keys that vary a task's parameters."""

import copy
import functools
from pathlib import Path

import pytest
from tiny import tiny

from evosweep import InputError
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.overrides import as_settings, compose_with
from evosweep.config.resolve import resolve
from evosweep.core.nested import merged

slow = pytest.mark.slow


@functools.cache
def _composed():
    return compose(tiny("ppo", env="dial"))


def resolved(overrides):
    """Composing takes longer than resolving."""
    return resolve(merged(copy.deepcopy(_composed()), as_settings(overrides.split(), "test")))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            "randomize.mas={low:1,high:2}",
            "randomize.mas: .* no number 'mas' .* Did you mean 'mass'",
        ),
        ("space.env.gains.lft={low:1,high:2}", r"space.env.gains.lft: .* 'gains.left'"),
        ("curriculum.discrete.easy=0", "curriculum.discrete: .* no number 'discrete'"),
        ("randomize.mass={low:2,high:1}", r"randomize.mass: low \(2\) must be less than high"),
        ("randomize.mass={low:0,high:1,scale:log}", "a log scale needs positive bounds"),
        ("randomize.mass=2", "For one value, set env.params.mass"),
        ("randomize.mass={low:1}", "randomize.mass.high: "),
        ("space.env.mass=2", "space.env.mass: expected {low"),
        ("space.env.mass={low:2,high:1}", "space.env.mass: .* less than high"),
        ("randomize.count={low:0.5,high:2}", "randomize.count: expected whole numbers"),
        ("curriculum.mass={hard:2}", "curriculum.mass.easy: "),
        ("curriculum.mass={easy:2,step:0.5}", "step needs a threshold"),
        ("curriculum.mass={easy:2,threshold:1,until:0.2}", "until is for one with no threshold"),
        ("curriculum.mass={easy:2,until:1.5}", "curriculum.mass.until: "),
        ("curriculum.mass={easy:2,threshold:1,metric:pash}", "curriculum.mass.metric: .* 'pash'"),
        ("curriculum.mass.easy=2 space.env.mass={low:1,high:2}", "Drop one of them"),
        ("randomize.unused={low:1,high:2}", "randomize.unused: .* do not use unused"),
        ("env.factory=toy_envs.masked randomize.options={low:2,high:4}", "not decide a shape"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        resolved(overrides)


@slow
def test_every_spelling_gives_one_run_and_its_record_resolves_to_itself():
    typed = resolved(
        "space.env.gains.left={low:-1,high:1} randomize.count={low:1,high:3} curriculum.mass.easy=2"
    )
    keywords = {
        "space": {"env": {"gains.left": {"low": -1, "high": 1}}},
        "randomize": {"count": {"low": 1, "high": 3}, "unused": None},
        "curriculum": {"mass": {"easy": {"low": 2, "high": 2}}},
    }
    passed = resolve(compose_with(tiny("ppo", env="dial"), keywords))
    again = resolve(typed.as_dict())
    assert typed.name == passed.name == again.name and again.as_dict() == typed.as_dict()
    assert "env.gains.left" in typed.scheduler.space


@slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("randomize.mas={low:1,high:2}", "Did you mean 'mass'"),
        ("randomize.mass={low:-1,high:2}", "randomize.mass at -1: the simulator failed"),
        ("space.env.mass={low:0,high:2}", "a mass is positive"),
        ("randomize.age={low:1,high:2}", "its reset overwrites age"),
    ],
)
def test_a_simulator_is_tried_at_the_ends_before_anything_is_written(overrides, message, capsys):
    assert main(["train", *tiny("ppo", "env.factory=toy_simulators.Dial", overrides)]) == 2
    assert message in capsys.readouterr().err and not list(Path().iterdir())


@slow
def test_a_simulators_parameter_that_changes_nothing_gets_a_note():
    asked = "env.factory=toy_simulators.Dial randomize.left={low:1,high:2} curriculum.unused.easy=1"
    [note] = resolved(asked).notes
    assert note.startswith("curriculum.unused changed nothing")
