"""Wraps a model folder as an MLflow model."""

import warnings

from flowsift.config import METHODS
from flowsift.data.flows.dialects import DIALECTS
from flowsift.data.flows.features import needed_columns
from flowsift.io.storage import Location
from flowsift.models.store import PackedModel
from flowsift.tracking.store import import_mlflow

MODEL_PATH, FOLDER_IN_MODEL = "model", "flowsift"


def save_pyfunc(packed: PackedModel, scratch: str) -> None:
    """An MLflow pyfunc around the model folder, with no pickle."""
    mlflow, described = import_mlflow(), packed.manifest["model"]
    from mlflow.types import ColSpec, Schema
    from mlflow.types.schema import AnyType

    if METHODS[described["method"]].reads == "flows":
        # Not `double`, for which MLflow refuses a column of whole numbers.
        inputs = [
            ColSpec(AnyType(), DIALECTS[described["dialect"]].spelling(name))
            for name in needed_columns(described["columns"])
        ]
    else:
        inputs = [ColSpec("binary", "capture")]
    outputs = [
        ColSpec("string", "label"),
        ColSpec("double", "confidence"),
        ColSpec("boolean", "unknown"),
    ]
    packed.write(Location.of(scratch) / FOLDER_IN_MODEL)
    # An input example, which MLflow asks for, would put users' traffic in the store.
    with warnings.catch_warnings(action="ignore"):
        mlflow.pyfunc.save_model(
            f"{scratch}/{MODEL_PATH}",
            loader_module="flowsift.pyfunc",
            data_path=f"{scratch}/{FOLDER_IN_MODEL}",
            signature=mlflow.models.ModelSignature(Schema(inputs), Schema(outputs)),
            pip_requirements=[],  # flowsift is not on PyPI, where the name may be a stranger's
        )
