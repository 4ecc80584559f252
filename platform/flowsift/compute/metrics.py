"""Accuracy, F1 and calibration."""

from typing import Any

import numpy as np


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


def calibration_sums(confidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Confidence less correctness, summed in ten bins. Sums of parts add up."""
    return np.bincount(np.minimum(confidence * 10, 9).astype(int), confidence - right, minlength=10)


def calibration_error(sums: np.ndarray, rows: int) -> float:
    return float(abs(sums).sum() / max(rows, 1))
