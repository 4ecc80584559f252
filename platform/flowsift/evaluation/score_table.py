"""Sums up models that were scored on the same splits."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from flowsift.data.labels.classes import number_classes
from flowsift.evaluation.scoring import Scored

REFERENCE = "xgboost"


def score_table(results: Mapping[str, Sequence[Scored]], folds: int = 1) -> list[dict[str, Any]]:
    """Each model's means over the splits, a 95% interval, and a paired test against XGBoost.

    One split gets Wilson's interval and McNemar's test; several, the corrected t-test.
    """
    rows, reference = [], results.get(REFERENCE)
    for name, own in results.items():
        summaries = [scored.summary() for scored in own]
        row: dict[str, Any] = {"model": name} | {
            key: float(np.mean([each[key] for each in summaries])) for key in summaries[0]
        }
        accuracies = np.array([each["accuracy"] for each in summaries])
        rival = None if name == REFERENCE else reference
        if len(own) == 1:
            right = own[0].right
            wilson = stats.binomtest(right.sum(), len(right)).proportion_ci(method="wilson")
            row["interval"] = float(wilson.low), float(wilson.high)
            row["p_value"] = mcnemar(right, rival[0].right) if rival else None
        else:
            half = corrected_t(accuracies, folds)[0]
            row["interval"] = max(row["accuracy"] - half, 0), min(row["accuracy"] + half, 1)
            leads = accuracies - [each.right.mean() for each in rival or own]
            row["p_value"] = corrected_t(leads, folds)[1] if rival else None
        rows.append(row)
    return rows


def pooled_confusion(results: Sequence[Scored]) -> tuple[np.ndarray, list[str]]:
    classes: list[str] = []
    for scored in results:
        classes, _ = number_classes(classes, scored.classes)
    total = np.zeros((len(classes), len(classes) + 1), np.int64)
    for scored in results:
        places = number_classes(classes, scored.classes)[1]
        total[np.ix_(places, np.append(places, len(classes)))] += scored.confusion()
    return total, classes


def mcnemar(first_right: np.ndarray, second_right: np.ndarray) -> float:
    """The exact two-sided p-value that two models are equally accurate on the same rows."""
    wins = first_right[first_right != second_right]
    return float(stats.binomtest(wins.sum(), len(wins)).pvalue) if len(wins) else 1.0


def corrected_t(values: np.ndarray, folds: int) -> tuple[float, float]:
    """Half the 95% interval of a mean over folds, and the p-value that it is 0.

    Folds share training rows, so the variance has Nadeau and Bengio's correction.
    """
    error = (values.var(ddof=1) * (1 / len(values) + 1 / (folds - 1))) ** 0.5
    if error < 1e-12:
        return 0.0, float(abs(values.mean()) < 1e-12)
    spread = stats.t(len(values) - 1, scale=error)
    return float(spread.ppf(0.975)), float(2 * spread.sf(abs(values.mean())))
