"""What a program's own process is like after it has called evosweep."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import evosweep

TESTS = Path(__file__).parents[1]
SCRIPT = """
import json, logging, os, signal, sys
import hydra, jax
import evosweep, counted
from hydra.core.config_store import ConfigStore
from hydra import version
from hydra.core.utils import JobRuntime
from jax.interpreters import mlir
from toy_learners import ADDING

open("log", "a").write("script ")
def make(): return counted.adding()

def state():
    loggers = logging.getLogger(), logging.getLogger("evosweep"), logging.getLogger("absl")
    return {
        "path": sys.path,
        "logging": [(x.level, x.handlers, x.filters, x.propagate) for x in loggers],
        "jax": jax.config.values,
        "lowering": mlir._platform_specific_lowerings["cpu"].get(jax.lax.linalg.qr_p),
        "hydra": [version.getbase(), JobRuntime().get("name")],
        "store": ConfigStore.instance().repo.keys(),
        "signals": [signal.getsignal(number) for number in (2, 10, 12, 15)],
        "flags": os.environ.get("XLA_FLAGS"),
    }

def described(state):
    options = {name: repr(value) for name, value in state["jax"].items()}
    return {name: repr(value) for name, value in state.items()} | {"jax": options}

if "started" in sys.argv:
    jax.numpy.zeros(1)
with hydra.initialize_config_dir(os.path.abspath("mine"), version_base="1.2"):
    before = described(state())
    for factory in ("counted.adding", "script.make"):
        run = evosweep.train(ADDING, learner={"factory": factory}, generations=1, run_dir=None)
    evosweep.evaluate(run)
    after = described(state())
    after["jax"] = {name: after["jax"][name] for name in before["jax"]}
    composed = hydra.compose("app").port
with hydra.initialize_config_dir(os.path.abspath("mine"), version_base=None):
    print(json.dumps([before, after, [composed, hydra.compose("app").port], jax.device_count()]))
"""


def run_script(folder, *arguments):
    files = {"script.py": SCRIPT, "mine/app.yaml": "port: 1", "conf/app.yaml": "port: 2"}
    files["counted.py"] = "from toy_learners import adding\nopen('log', 'a').write('module ')"
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    unset = ("JAX_NUM_CPU_DEVICES", "JAX_COMPILATION_CACHE_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {"PYTHONPATH": str(TESTS), "XDG_CACHE_HOME": str(folder / "cache")}
    command = [sys.executable, "script.py", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return *json.loads(done.stdout), done.stderr


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("script")


@pytest.fixture(scope="module")
def ran(folder):
    return run_script(folder)


@pytest.mark.slow
def test_it_is_as_it_was(ran):
    before, after, *_ = ran
    assert after == before


@pytest.mark.slow
def test_the_caller_s_hydra_loads_the_caller_s_files(ran):
    assert ran[2] == [1, 1]


@pytest.mark.slow
def test_the_script_and_its_module_run_once(ran, folder):
    assert (folder / "log").read_text() == "module script "


@pytest.mark.slow
def test_every_core_is_a_device_and_progress_is_shown(ran):
    *_, devices, shown = ran
    assert devices == len(os.sched_getaffinity(0))
    assert "generation 1/1" in shown and "already started" not in shown


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core is one device anyway")
def test_a_jax_that_has_started_with_one_device_is_pointed_out(tmp_path):
    *_, devices, shown = run_script(tmp_path, "started")
    cores = len(os.sched_getaffinity(0))
    assert devices == 1 and f"up to {cores} times as long" in shown
    assert f"JAX_NUM_CPU_DEVICES={cores}" in shown


def test_only_one_module_changes_the_process():
    changes = re.compile(
        r"^[^\"#]*(jax\.config\.update|register_lowering|signal\.signal|set_wakeup_fd|set_threshold"
        r"|sys\.path\.(insert|append)|addHandler|setLevel|sched_setaffinity"
        r"|environ\.(setdefault|update))\(",
        re.MULTILINE,
    )
    package = Path(evosweep.__file__).parent
    changing = [file for file in package.rglob("*.py") if changes.search(file.read_text())]
    assert changing == [package / "process.py"]
