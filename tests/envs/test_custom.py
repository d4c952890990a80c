"""Finding a user's factory, giving it its settings, and noticing when it changes."""

import sys
from pathlib import Path

import pytest
from tiny import results, tiny

import evosweep
from evosweep import InputError
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.envs import build_env
from evosweep.run.identity import identify

MAZE = """
import toy_envs
from .sizes import EXTRA

def make(steps: int = 3, discrete=False):
    return toy_envs.reach(discrete, steps + EXTRA)

def nothing():
    return None

def needy(size):
    raise ZeroDivisionError("mine")
"""
KEEPING = """
import jax
from evosweep import Box, Discrete, Env, Step

def make():
    def step(_, key, action):
        key, draw = jax.random.split(key)
        return key, Step(jax.random.uniform(draw, (4, 4, 2)), action, False)

    grid = Box(0, 1, (4, 4, 2))
    return Env(lambda key: (key, jax.random.uniform(key, grid.shape)), step, grid, Discrete(2), 5)
"""


@pytest.fixture(autouse=True)
def _tasks(_own_working_folder):
    Path("tasks").mkdir()
    Path("tasks/maze.py").write_text(MAZE)
    Path("tasks/sizes.py").write_text("EXTRA = 0\n")


def resolved(*overrides):
    return resolve(compose(["env=custom", "env.factory=tasks.maze.make", *overrides]))


def built(*overrides):
    return build_env(resolved(*overrides).config.env)


def test_a_package_installed_on_the_path_is_not_the_users_own(monkeypatch):
    Path("modules/physics-1.0.dist-info").mkdir(parents=True)
    Path("modules/physics-1.0.dist-info/RECORD").write_text("physics.py,,\n")
    for name in ("physics", "mine"):
        Path(f"modules/{name}.py").touch()
    Path("tasks/sizes.py").write_text("import mine, physics\nEXTRA = 0\n")
    monkeypatch.syspath_prepend("modules")
    assert {"mine", "physics"} & resolved().config.env.files().keys() == {"mine"}


def test_settings_come_from_the_config():
    assert built().max_steps == 3
    assert built("env.params.steps=7", "env.params.discrete=true").action_space.n == 2
    assert built("env.params.steps=7").max_steps == 7
    assert built("env.params.steps=7", "env.max_steps=5").max_steps == 5


@pytest.mark.parametrize("typed", ["1e2", "'100'", "1_00", "100.0"])
def test_a_count_may_be_typed_in_any_way(typed):
    assert resolved(f"env.params.steps={typed}").name == resolved("env.params.steps=100").name


def test_an_edit_of_the_source_or_of_what_it_imports_takes_effect():
    assert built().max_steps == 3
    Path("tasks/maze.py").write_text(MAZE.replace("= 3", "= 4"))
    assert built().max_steps == 4
    Path("tasks/sizes.py").write_text("EXTRA = 1\n")
    assert built().max_steps == 5


@pytest.mark.slow
def test_saving_the_source_on_windows_or_editing_another_file_changes_no_hash():
    before = identify(resolved())
    Path("tasks/maze.py").write_text(MAZE, "utf-8-sig", newline="\r\n")
    Path("tasks/unused.py").write_text("X = 1\n")
    assert identify(resolved()) == before and "tasks/maze.py" in before.sources


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.factory=tasks/maze.py", "expected module.function"),
        ("env.factory=tasks.maze:make", "expected module.function"),
        ("env.factory=tasks.mace.make", "there is no tasks/mace.py"),
        ("env.factory=tasks.maze.mak", "Did you mean 'make'"),
        ("env.factory=tasks.maze.nothing", "returned NoneType"),
        ("env.factory=tasks.maze.needy", "env.params.size: a value is required"),
        ("env.params.step=1", "env.params.step: .* Did you mean 'steps'"),
        ("env.params.steps=many", "env.params.steps: .* number, got 'many'"),
    ],
)
def test_a_mistake_is_named(override, message):
    with pytest.raises(InputError, match=message):
        built(override)


def test_an_exception_in_the_user_s_code_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError) as in_the_factory:
        built("env.factory=tasks.maze.needy", "env.params.size=1")
    Path("tasks/sizes.py").write_text("import a_missing_library\n")
    with pytest.raises(ModuleNotFoundError) as on_import:
        built()
    assert in_the_factory.traceback[-1].path.name == "maze.py"
    assert on_import.traceback[-1].path.name == "sizes.py"


@pytest.mark.parametrize(
    ("suite", "module"), [("brax", "brax"), ("playground", "mujoco_playground")]
)
def test_a_missing_extra_gives_the_command_that_installs_it(suite, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install 'evosweep\[{suite}\]'"):
        resolve(compose([f"env={suite}", "env.name=any"]))


@pytest.mark.slow
def test_a_state_may_hold_a_key_and_its_run_resumes_exactly():
    Path("keeping.py").write_text(KEEPING)
    keeping = ["env.factory=keeping.make", "population=2"]
    evosweep.train(tiny("ppo", *keeping, "run_dir=whole"))
    for generations in (2, 4):
        evosweep.train(tiny("ppo", *keeping, "run_dir=resumed", f"generations={generations}"))
    assert results(Path("whole")) == results(Path("resumed"))
    assert main(["check-env", "env=custom", keeping[0]]) == 0
