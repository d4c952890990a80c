"""An ONNX policy as an MLflow model, and that model in the registry."""

import importlib.metadata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import mlflow.onnx
import onnx
from mlflow import MlflowClient, MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType

from evosweep.process import variables
from evosweep.trackers.backends.mlflow import store

_LOADER = Path(__file__).with_name("evosweep_model.py")
_REQUIREMENTS = ("numpy", "onnx", "onnxruntime")


def save_model(model: onnx.ModelProto, folder: Path, metadata: Mapping[str, Any]) -> None:
    """MLflow refuses any dtype but the signature's, so the inputs get none, and a loader casts."""
    inputs = Schema([ColSpec(AnyType(), each.name) for each in model.graph.input])
    mlflow.onnx.save_model(
        model,
        str(folder),
        code_paths=[str(_LOADER)],
        signature=ModelSignature(inputs, _schema(model.graph.output)),
        pip_requirements=[f"{name}=={importlib.metadata.version(name)}" for name in _REQUIREMENTS],
        onnx_execution_providers=["CPUExecutionProvider"],
        metadata=dict(metadata),
        save_as_external_data=False,
    )
    saved = Model.load(folder)
    saved.flavors["python_function"]["loader_module"] = _LOADER.stem
    saved.save(str(folder / "MLmodel"))


def is_mirrored(run_id: str) -> bool:
    with store.connect() as client:
        return store.find_run(client, run_id) is not None


def register(folder: Path, name: str, run_id: str) -> str:
    """Makes the model a new version of `name`, from the mirror of a run, and returns its URI."""
    with store.connect() as client:
        run = store.find_run(client, run_id)
        if run is None:
            raise MlflowException("the run is not in the store")
        _ensure_registered(client, name)
        # Files of its own, so that a later export of a continued run cannot change this version.
        source = run.info.run_id
        logged = client.create_logged_model(run.info.experiment_id, "policy", source)
        client.log_model_artifacts(logged.model_id, str(folder))
        client.finalize_logged_model(logged.model_id, "READY")
        # The registry looks the model up with a client of its own.
        with variables(MLFLOW_TRACKING_URI=store.tracking_uri()):
            version = client.create_model_version(
                name, logged.model_uri, run_id=source, model_id=logged.model_id
            )
    return f"models:/{name}/{version.version}"


def _ensure_registered(client: MlflowClient, name: str) -> None:
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS"):
            raise


def _schema(values: Iterable[onnx.ValueInfoProto]) -> Schema:
    def spec(value: onnx.ValueInfoProto) -> TensorSpec:
        tensor = value.type.tensor_type
        shape = [-1 if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        return TensorSpec(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), shape, value.name)

    return Schema([spec(value) for value in values])
