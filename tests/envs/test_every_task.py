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
REFUSED = {
    "jaxmarl": """LearnedPolicyEnemySMAX MPE_simple_adversary_v3 MPE_simple_crypto_v3 MPE_simple_v3
    MPE_simple_push_v3 MPE_simple_speaker_listener_v4 MPE_simple_tag_v3 MPE_simple_world_comm_v3
    halfcheetah_6x1 hopper_3x1 humanoid_9|8 storm storm_2p storm_np"""
}


@pytest.mark.parametrize("suite", NAMES)
def test_each_task_is_taken_or_refused_by_name(suite):
    refused, broken = set(), {}
    for name in sorted(set(NAMES[suite]()) - DOWNLOADED):
        if name.startswith("JaxRobotarium"):  # which is a package of its own
            continue
        try:
            config = env_config(compose([f"env={suite}", f"env.name={name}"])).resolved()
            build_task(config, build_env(config), Goal())
        except InputError as error:
            refused.add(name)
            print(name, error)
        except Exception as error:
            broken[name] = repr(error)
    assert not broken, str(broken)
    assert refused == set(REFUSED.get(suite, "").split())
