"""The plain models that a score is shown beside, with their libraries' default settings."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.config import Config
from flowsift.data.dataset import Dataset
from flowsift.data.features import feature_matrix
from flowsift.data.views import Sessions
from flowsift.elm.network import fit_scaling, scale
from flowsift.prediction import Prediction, threads

_LARGE = 1e30  # trees refuse infinities
_USUAL_ROUNDS, _MOST_TREES = 100, 4500  # XGBoost grows a tree for each class in each round


def xgboost_rounds(classes: int) -> int:
    return min(_USUAL_ROUNDS, max(_MOST_TREES // classes, 1))


def xgboost_caveats(classes: int) -> list[str]:
    caveat = (
        f"With {classes} classes, XGBoost was stopped after {xgboost_rounds(classes)} of its usual"
        f" {_USUAL_ROUNDS} rounds. It could score higher."
    )
    return [caveat] if xgboost_rounds(classes) < _USUAL_ROUNDS else []


@dataclass
class Baseline:
    """`xgboost`, `random-forest`, `knn` or `mlp`, on a table's features or on bytes and sizes."""

    name: str
    config: Config
    seconds: float = 0

    def fit(self, data: Dataset) -> "Baseline":
        start, self._columns, self._scaling = time.perf_counter(), data.columns, None
        if self.name == "mlp":
            self._scaling = fit_scaling(feature_matrix(data.table, data.columns), logarithm=True)
        self._estimator = self._new(len(data.classes)).fit(self._features(data.table), data.labels)
        self.seconds = time.perf_counter() - start
        return self

    def predict(self, table: pa.Table) -> Prediction:
        return Prediction(self._estimator.predict_proba(self._features(table)))

    def _features(self, table: pa.Table) -> np.ndarray:
        if self._scaling is not None:
            return scale(feature_matrix(table, self._columns), self._scaling, logarithm=True).T
        if self._columns:
            return np.ascontiguousarray(
                feature_matrix(table, self._columns).clip(-_LARGE, _LARGE).T
            )
        # The leaks that our models may not see are hidden from these too.
        sessions = Sessions.from_table(
            table, self.config.mask.model_copy(update={"random": False}), heads=False
        )
        return np.concatenate([sessions.payload, sessions.sizes], axis=1, dtype=np.float32)

    def _new(self, classes: int) -> Any:
        seed = self.config.seed
        if self.name == "xgboost":
            from xgboost import XGBClassifier

            rounds = xgboost_rounds(classes)
            return XGBClassifier(n_estimators=rounds, n_jobs=threads(), random_state=seed)
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.neighbors import KNeighborsClassifier
        from sklearn.neural_network import MLPClassifier

        return {
            "random-forest": RandomForestClassifier(n_jobs=threads(), random_state=seed),
            "knn": KNeighborsClassifier(
                metric="hamming"
            ),  # a byte's value is a name, not an amount
            "mlp": MLPClassifier(random_state=seed),
        }[self.name]
