"""Where a library has no public way, evosweep uses a private one. Each test here names one.

When one fails, adapt the module that it names before raising the bound in `pyproject.toml`.
"""

import errno
import inspect
import pkgutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

# The module that uses it, the name, and the arguments that it is called or overridden with.
NAMES = [
    ("process", "jax.interpreters.mlir:_lowerings", None),
    ("process", "jax.interpreters.mlir:_platform_specific_lowerings", None),
    ("simulators.callback", "jax.interpreters.mlir:ModuleContext.add_keepalive", "self keepalive"),
    ("simulators.requests", "jax.core:eval_jaxpr", "jaxpr consts"),
    (
        "trackers.backends.mlflow.store",
        "mlflow.store.tracking.sqlalchemy_store:SqlAlchemyStore",
        "db_uri default_artifact_root",
    ),
    (
        "trackers.backends.mlflow.artifacts",
        "mlflow.store.artifact.artifact_repository_registry:get_artifact_repository",
        "artifact_uri tracking_uri",
    ),
    (
        "trackers.mlflow_plugin",
        "mlflow.store.artifact.local_artifact_repo:LocalArtifactRepository",
        "artifact_uri tracking_uri registry_uri",
    ),
    (
        "trackers.mlflow_plugin",
        "mlflow.store.artifact.mlflow_artifacts_repo:MlflowArtifactsRepository",
        "artifact_uri tracking_uri registry_uri",
    ),
    ("learners.custom", "jax.interpreters.partial_eval:dce_jaxpr", "jaxpr used_outputs"),
    ("run.signals", "importlib._bootstrap:_find_and_load", None),
]
BOUNDED = (
    *("jax", "jaxlib", "hydra-core", "hydra-joblib-launcher", "hydra-optuna-sweeper"),
    *("brax", "gymnax", "orbax-checkpoint", "mlflow", "wandb"),
)


@pytest.mark.parametrize("library", BOUNDED)
def test_the_library_has_an_upper_bound(library):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = [text for texts in project["optional-dependencies"].values() for text in texts]
    asked = [r for r in map(Requirement, project["dependencies"] + extras) if r.name == library]
    assert any(part.operator == "<" for requirement in asked for part in requirement.specifier)


@pytest.mark.parametrize(("user", "name", "arguments"), NAMES)
def test_the_name_is_still_there(user, name, arguments):
    found = pkgutil.resolve_name(name)
    if arguments:
        assert " ".join(inspect.signature(found).parameters).startswith(arguments)


def test_engine_lapack_finds_the_rule_of_each_factorization_in_jaxs_tables():
    import jax
    from jax.interpreters import mlir

    from evosweep.engine import lapack

    rules = {**mlir._lowerings, **mlir._platform_specific_lowerings["cpu"]}
    for name in lapack._FACTORIZATIONS:
        assert callable(rules[getattr(jax.lax.linalg, f"{name}_p")].rule)


def test_simulators_callback_has_the_major_version_of_xlas_interface():
    import jax

    from evosweep.simulators.callback import API_VERSION

    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    assert f"#define XLA_FFI_API_MAJOR {API_VERSION[0]}\n" in header


def test_sweep_launch_finds_the_launcher_inside_hydras_optuna_sweeper():
    from hydra_plugins.hydra_optuna_sweeper.optuna_sweeper import OptunaSweeper

    sweeper = OptunaSweeper(None, "maximize", None, None, 1, 1, 1.0, None, None, None)
    assert "self.launcher.launch(" in inspect.getsource(sweeper.sweeper.sweep)


def test_envs_brax_finds_the_list_of_environments():
    import brax.envs

    assert inspect.isclass(brax.envs._envs["hopper"])


def test_envs_gymnax_finds_the_environment_inside_a_wrapper():
    wrapper = pkgutil.resolve_name("gymnax.wrappers.purerl:GymnaxWrapper")
    assert vars(wrapper("inner"))["_env"] == "inner"


@pytest.mark.parametrize("damage", ["cut short", "garbled", "missing", "another name"])
def test_engine_orbax_files_knows_orbaxs_words_for_damage(damage):
    from evosweep.engine import orbax_files
    from evosweep.engine.population import DamagedCheckpoint

    tree = {"weights": np.arange(4096, dtype="f4")}
    orbax_files.save(Path("saved"), {}, members=tree)
    for file in Path("saved").glob("members/**/d/*"):
        if damage == "missing":
            file.unlink()
        elif damage != "another name":
            size = file.stat().st_size
            file.write_bytes(
                file.read_bytes()[: size // 2] if damage == "cut short" else bytes(size)
            )
    with pytest.raises(DamagedCheckpoint):
        orbax_files.read_tree(
            Path("saved"), "pool" if damage == "another name" else "members", tree
        )


def test_engine_orbax_files_finds_the_systems_error_in_tensorstores_text():
    import tensorstore

    from evosweep.engine import orbax_files

    Path("file").touch()
    store = tensorstore.KvStore.open({"driver": "file", "path": f"{Path.cwd()}/file/"}).result()
    with pytest.raises(OSError) as raised, orbax_files._os_errors(Path()):
        store.write("below/a file", b"").result()
    assert raised.value.errno == errno.ENOTDIR
