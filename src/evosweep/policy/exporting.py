"""Writing a champion as files that need neither JAX nor evosweep, and registering them."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from evosweep.core.errors import InputError, RunError
from evosweep.plugins.modules import require
from evosweep.record.files import write_bytes
from evosweep.record.reader import load_run
from evosweep.trackers.environment import explain
from evosweep.trackers.mirror import sync
from evosweep.trackers.subjects import run_subject

ONNX_FILE = "policy.onnx"
MLFLOW_MODEL = "mlflow_model"

_MODEL_FILES = (
    *("MLmodel", "model.onnx", "conda.yaml", "python_env.yaml", "requirements.txt"),
    *("code", "code/evosweep_model.py"),
)


def export(path: Path, out: Path, trust: bool = False) -> float:
    """Writes both models, and returns how far the ONNX model's answers lay from the policy's."""
    require("onnx", "onnx", "onnxruntime", purpose="export")
    earlier = out / MLFLOW_MODEL
    _check_replaceable(out / ONNX_FILE, earlier)

    from evosweep.policy.loaded import load_actor
    from evosweep.policy.onnx import check_agreement, to_onnx

    actor, parameters = load_actor(path, trust)
    model = to_onnx(actor, parameters)
    difference = check_agreement(model.SerializeToString(), actor, parameters)

    from evosweep.trackers.backends.mlflow.models import save_model

    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=out) as aside:
            save_model(model, Path(aside, MLFLOW_MODEL), actor.describe())
            write_bytes(out / ONNX_FILE, model.SerializeToString())
            if earlier.exists():
                shutil.move(earlier, Path(aside, "earlier"))
            Path(aside, MLFLOW_MODEL).rename(earlier)
    except OSError as error:
        raise InputError(f"--out: {out} cannot be written: {error.strerror or error}.") from None
    return difference


def check_registrable(path: Path, name: str) -> None:
    if not re.fullmatch(r"[^\s/:@#?%](?:[^\x00-\x1f/:@#?%]{0,198}[^\s/:@#?%])?", name):
        raise InputError(
            f"--register: {name!r} cannot stand in a models:/ address. Use up to 200 characters "
            f"other than / : @ # ? %, with no space at either end."
        )
    _run_id(path)

    from evosweep.trackers.backends.mlflow import store

    store.check_model_name(name)


def register(path: Path, out: Path, name: str) -> str:
    """Puts the exported model in MLflow's registry, and returns the new version's URI."""
    from evosweep.trackers.backends.mlflow import models

    run_id = _run_id(path)
    try:
        if not models.is_mirrored(run_id):
            sync(path, ["mlflow"])
        return models.register(out / MLFLOW_MODEL, name, run_id)
    except Exception as error:  # the client and its drivers share no base class
        raise RunError(f"{out} is written, but was not registered: {explain(error)}") from None


def _check_replaceable(graph: Path, model: Path) -> None:
    advice = "and would be overwritten. Move it away, or choose another folder."
    if os.path.lexists(graph) and not _is_our_graph(graph):
        raise InputError(f"--out: {graph} was not written by evosweep, {advice}")
    if not os.path.lexists(model):
        return
    # Someone's own model may hold our graph, but not our description of the actor.
    description = (model / "MLmodel").read_bytes() if (model / "MLmodel").is_file() else b""
    described = re.search(rb"\nmetadata:\n(  .*\n)*  architecture:", description)
    if not described or not _is_our_graph(model / "model.onnx"):
        raise InputError(f"--out: {model} is not an MLflow model that evosweep wrote, {advice}")
    for file in sorted(model.rglob("*")):
        name = file.relative_to(model)
        if name.as_posix() not in _MODEL_FILES and "__pycache__" not in name.parts:
            raise InputError(f"--out: {file} was not written by evosweep, {advice}")


def _is_our_graph(file: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.load_model(file, load_external_data=False).producer_name == "evosweep"
    except (OSError, DecodeError):
        return False


def _run_id(path: Path) -> str:
    return run_subject(load_run(path), study="").id
