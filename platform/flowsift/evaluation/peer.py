"""XGBoost with its default settings, which every score is shown beside."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.compute.threads import threads
from flowsift.config import Config
from flowsift.data.labelled_rows import LabelledRows
from flowsift.evaluation.scoring import FromTable

_ROWS_AT_ONCE = 8192
_USUAL_ROUNDS, _MOST_TREES = 100, 4500  # XGBoost grows a tree for each class in each round


def xgboost_rounds(classes: int) -> int:
    return min(_USUAL_ROUNDS, max(_MOST_TREES // classes, 1))


def xgboost_caveats(classes: int) -> list[str]:
    caveat = (
        f"With {classes} classes, XGBoost was stopped after {xgboost_rounds(classes)} of its usual"
        f" {_USUAL_ROUNDS} rounds. It could score higher."
    )
    return [caveat] if xgboost_rounds(classes) < _USUAL_ROUNDS else []


def fit_estimator(estimator: Any, features: FromTable, rows: LabelledRows) -> FromTable:
    """Fit a classifier with scikit-learn's interface. Returns what gives its probabilities."""
    estimator.fit(features(rows.table), rows.labels)
    return lambda table: estimator.predict_proba(features(table))


def fit_xgboost(rows: LabelledRows, config: Config) -> FromTable:
    from xgboost import XGBClassifier

    rounds = xgboost_rounds(len(rows.classes))
    trees = XGBClassifier(n_estimators=rounds, n_jobs=threads(), random_state=config.seed)
    features = partial(rows.schema.peer_features, mask=config.mask)
    # Columns that never vary, such as the bytes of rows without any, would only cost time.
    low, high = np.inf, -np.inf
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = np.nan_to_num(features(rows.table[start : start + _ROWS_AT_ONCE]), nan=-np.inf)
        low, high = np.minimum(low, some.min(axis=0)), np.maximum(high, some.max(axis=0))
    used = np.flatnonzero(low != high)
    if 0 < len(used) < np.size(low) / 2:
        return fit_estimator(trees, partial(_some_columns, features, used), rows)
    return fit_estimator(trees, features, rows)


def _some_columns(features: FromTable, used: np.ndarray, table: pa.Table) -> np.ndarray:
    starts = range(0, len(table), _ROWS_AT_ONCE)
    return np.concatenate([features(table[at : at + _ROWS_AT_ONCE])[:, used] for at in starts])
