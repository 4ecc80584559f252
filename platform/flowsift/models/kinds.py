"""Finds each method's class of model, and trains one."""

import pkgutil

import numpy as np

from flowsift.compute.metrics import validation_scores
from flowsift.config import METHODS, Config
from flowsift.data.drift import profile
from flowsift.data.splits import Split
from flowsift.models.base import Model
from flowsift.models.runtime import Runtime


def model_class(method: str | None) -> type[Model]:
    return pkgutil.resolve_name(METHODS[str(method)].model)


def check_model_settings(config: Config) -> None:
    for method in METHODS:
        model_class(method).check_settings(config)


def fit_model(split: Split, config: Config, runtime: Runtime | None = None) -> Model:
    """Test rows are not touched."""
    runtime, rows = runtime or Runtime(), split.train
    config = config.for_rows(rows.schema.kind, "settings")
    model, probabilities = model_class(config.method).fit(split, config, runtime)
    model.training |= {
        "rows": dict(zip(rows.classes, np.bincount(rows.labels).tolist(), strict=True)),
        "split": split.rule,
        "validation": validation_scores(probabilities, rows.labels[split.is_validation]),
        "profile": runtime.cache.reuse(
            "profile", lambda: profile(rows.schema.drift_features(rows.table))
        ),
    }
    return model
