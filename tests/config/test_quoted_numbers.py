"""A number in quotes means what it does without them."""

import pytest

from evosweep.config.compose import compose
from evosweep.config.resolve import resolve


@pytest.mark.parametrize(("key", "number"), [("population", 1), ("fitness_episodes", 16)])
def test_it_gives_the_same_defaults(key, number):
    def resolved(text):
        return resolve(compose(["scheduler=pbt", "stop.env_steps=1000", f"{key}={text}"])).as_dict()

    assert resolved(f"'{number}'") == resolved(number)
