"""XGBoost with its default settings, which every score is shown beside."""

from functools import partial
from typing import Any

from flowsift.compute.threads import threads
from flowsift.config import Config
from flowsift.data.labelled_rows import LabelledRows
from flowsift.evaluation.scoring import FromTable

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
    return fit_estimator(trees, partial(rows.schema.peer_features, mask=config.mask), rows)
