"""How MLflow loads an exported policy. The model holds a copy of this file, and not evosweep."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime

_DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


class Policy:
    def __init__(self, path: str) -> None:
        self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def predict(self, data: Mapping[str, Any], params: Any = None) -> dict[str, Any]:
        inputs = {spec.name: _cast(data[spec.name], spec) for spec in self._session.get_inputs()}
        names = [spec.name for spec in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))


def _cast(values: Any, spec: Any) -> np.ndarray:
    numbers, shape = np.array(list(values), float), tuple(spec.shape[1:])
    if numbers.shape[1:] not in (shape, (math.prod(shape),)):  # a DataFrame's rows may be flat
        raise ValueError(f"{spec.name} needs a batch of shape {shape}, not {numbers.shape}.")
    if spec.type == "tensor(int64)" and (numbers % 1).any():
        raise ValueError(f"{spec.name} needs whole numbers.")
    return numbers.reshape(-1, *shape).astype(_DTYPES[spec.type])


def _load_pyfunc(path: str) -> Policy:
    return Policy(path)
