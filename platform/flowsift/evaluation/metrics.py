"""Scores, their uncertainty, and timing."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from flowsift.data import labels

Result = TypeVar("Result")
_Z95 = 1.96


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """True classes down, predicted across. A last column counts rows with no prediction (-1)."""
    cells = truth * (classes + 1) + predicted % (classes + 1)
    return np.bincount(cells, minlength=classes * (classes + 1)).reshape(classes, classes + 1)


def scores(matrix: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """Accuracy, macro F1 over the classes that occur or are predicted, and each class's scores."""
    right, actual, called = matrix.diagonal(), matrix.sum(axis=1), matrix[:, :-1].sum(axis=0)
    total, seen = int(matrix.sum()), actual + called > 0
    per_class = {
        "rows": actual,
        "precision": right / np.maximum(called, 1),
        "recall": right / np.maximum(actual, 1),
        "specificity": 1 - (called - right) / np.maximum(total - actual, 1),
        "f1": 2 * right / np.maximum(actual + called, 1),
    }
    return {
        "accuracy": float(right.sum() / total),
        "macro_f1": float(per_class["f1"][seen].mean()),
        "per_class": {
            classes[place]: {name: values[place].item() for name, values in per_class.items()}
            for place in np.flatnonzero(seen)
        },
    }


def headline(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    classes = int(max(truth.max(), predicted.max())) + 1
    found = scores(confusion(truth, predicted, classes), list(map(str, range(classes))))
    return {"accuracy": found["accuracy"], "macro_f1": found["macro_f1"]}


def validation_scores(probabilities: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    scored = ~np.isnan(probabilities[:, 0])
    probabilities, truth = probabilities[scored], truth[scored]
    loss = -np.log(probabilities[np.arange(len(truth)), truth].clip(1e-7), dtype=np.float64).mean()
    return headline(truth, probabilities.argmax(axis=1)) | {"loss": float(loss)}


def align(known: list[str], given: list[str]) -> tuple[list[str], np.ndarray]:
    """`known` followed by the classes that it lacks, and each given class's place in that list."""
    names, places = list(known), {labels.key(name): place for place, name in enumerate(known)}
    for name in given:
        if places.setdefault(labels.key(name), len(names)) == len(names):
            names.append(name)
    return names, np.array([places[labels.key(name)] for name in given])


def calibration_sums(confidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Confidence less correctness, summed in ten bins. Sums of parts add up."""
    return np.bincount(np.minimum(confidence * 10, 9).astype(int), confidence - right, minlength=10)


def calibration_error(sums: np.ndarray, rows: int) -> float:
    return float(abs(sums).sum() / max(rows, 1))


def wilson_interval(share: float, rows: int) -> tuple[float, float]:
    """The 95% interval of a share."""
    weight = _Z95**2 / rows
    half = _Z95 * (share * (1 - share) / rows + weight / (4 * rows)) ** 0.5
    return max((share + weight / 2 - half) / (1 + weight), 0), min(
        (share + weight / 2 + half) / (1 + weight), 1
    )


def mcnemar(first_right: np.ndarray, second_right: np.ndarray) -> float:
    """The exact two-sided p-value that two models are equally accurate on the same rows."""
    from scipy.special import bdtr

    wins, losses = (
        int((first_right & ~second_right).sum()),
        int((second_right & ~first_right).sum()),
    )
    return float(min(2 * bdtr(min(wins, losses), wins + losses, 0.5), 1))


def corrected_t(values: np.ndarray, folds: int) -> tuple[float, float]:
    """Half the 95% interval of a mean over folds, and the p-value that it is 0.

    Folds share training rows, so the variance has Nadeau and Bengio's correction.
    """
    from scipy.special import stdtr, stdtrit

    error = (values.var(ddof=1) * (1 / len(values) + 1 / (folds - 1))) ** 0.5
    if error < 1e-12:
        return 0.0, float(abs(values.mean()) < 1e-12)
    freedom = len(values) - 1
    return float(stdtrit(freedom, 0.975) * error), float(
        2 * stdtr(freedom, -abs(values.mean()) / error)
    )


def timed(predict: Callable[[Any], Result], rows: Any) -> tuple[Result, float]:
    """The prediction, and its microseconds a row after one warm-up."""
    predict(rows[:2048])
    start = time.perf_counter()
    result = predict(rows)
    return result, (time.perf_counter() - start) * 1e6 / len(rows)
