"""Sums up models that were scored on the same splits."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flowsift.evaluation import metrics
from flowsift.evaluation.outcome import Outcome

REFERENCE = "xgboost"


def standings(outcomes: Mapping[str, Sequence[Outcome]], folds: int = 1) -> list[dict[str, Any]]:
    """Each model's means over the splits, a 95% interval, and a paired test against XGBoost.

    One split gets Wilson's interval and McNemar's test; several, the corrected t-test.
    """
    rows, reference = [], outcomes.get(REFERENCE)
    for name, own in outcomes.items():
        summaries = [outcome.summary() for outcome in own]
        row: dict[str, Any] = {"model": name} | {
            key: float(np.mean([each[key] for each in summaries])) for key in summaries[0]
        }
        accuracies, rival = (
            np.array([each["accuracy"] for each in summaries]),
            None if name == REFERENCE else reference,
        )
        if len(own) == 1:
            row["interval"] = metrics.wilson_interval(row["accuracy"], len(own[0].truth))
            row["p_value"] = metrics.mcnemar(own[0].right, rival[0].right) if rival else None
        else:
            half = metrics.corrected_t(accuracies, folds)[0]
            row["interval"] = max(row["accuracy"] - half, 0), min(row["accuracy"] + half, 1)
            row["p_value"] = (
                metrics.corrected_t(accuracies - [each.right.mean() for each in rival], folds)[1]
                if rival
                else None
            )
        rows.append(row)
    return rows


def pooled_confusion(outcomes: Sequence[Outcome]) -> tuple[np.ndarray, list[str]]:
    classes: list[str] = []
    for outcome in outcomes:
        classes, _ = metrics.align(classes, outcome.classes)
    total = np.zeros((len(classes), len(classes) + 1), np.int64)
    for outcome in outcomes:
        places = metrics.align(classes, outcome.classes)[1]
        total[np.ix_(places, np.append(places, len(classes)))] += outcome.confusion()
    return total, classes
