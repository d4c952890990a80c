"""Every task of every suite in JAX is made and traced as training would, or is refused by name."""

import pytest

from evosweep import InputError
from evosweep.config.compose import compose
from evosweep.core.goal import Goal
from evosweep.envs import build_env, env_config, import_suite
from evosweep.envs._task import build_task

pytestmark = pytest.mark.slow


def playgrounds():
    """Its robots need their models, which it fetches when one is first made."""
    suite = import_suite("mujoco_playground", "playground")
    has_robots = suite._src.mjx_env.MENAGERIE_PATH.exists()
    return suite.registry.ALL_ENVS if has_robots else suite.dm_control_suite.ALL_ENVS


NAMES = {
    "gymnax": lambda: import_suite("gymnax", "gymnax").registered_envs,
    "brax": lambda: import_suite("brax.envs", "brax")._envs,
    "playground": playgrounds,
    "jumanji": lambda: set(import_suite("jumanji", "jumanji").registered_environments()),
    "pgx": lambda: import_suite("pgx", "pgx").available_envs(),
    "jaxmarl": lambda: import_suite("jaxmarl", "jaxmarl").registered_envs,
}
DOWNLOADED = {"MNISTBandit-bsuite", "Sokoban-v0", "bridge_bidding"}
REFUSED = {}


@pytest.mark.parametrize("suite", NAMES)
def test_each_task_is_taken_or_refused_by_name(suite):
    refused, broken = set(), {}
    for name in sorted(set(NAMES[suite]()) - DOWNLOADED):
        try:
            config = env_config(compose([f"env={suite}", f"env.name={name}"])).resolved()
            build_task(config, build_env(config), Goal())
        except InputError as error:
            refused.add(name)
            print(name, error)
        except Exception as error:
            broken[name] = repr(error)
    assert (broken, refused) == ({}, set(REFUSED.get(suite, "").split()))
