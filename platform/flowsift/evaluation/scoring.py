"""Scores and times a model, or a peer, on test rows."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from flowsift.compute import metrics
from flowsift.compute.arrow import factorize, to_numpy
from flowsift.data.labelled_rows import LabelledRows
from flowsift.data.rows import Rows
from flowsift.inference.classifier import Classifier
from flowsift.models.base import Model

FromTable = Callable[[pa.Table], np.ndarray]
Result = TypeVar("Result")


@dataclass
class Scored:
    classes: list[str]  # the model's, then any that only the test rows have
    truth: np.ndarray
    predicted: np.ndarray  # -1 for a row that got no label
    confidence: np.ndarray
    us_per_row: float
    train_seconds: float

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.truth

    def confusion(self) -> np.ndarray:
        return metrics.confusion(self.truth, self.predicted, len(self.classes))

    def summary(self) -> dict[str, Any]:
        sums = metrics.calibration_sums(self.confidence, self.right)
        return metrics.headline(self.truth, self.predicted) | {
            "calibration_error": metrics.calibration_error(sums, len(self.truth)),
            "us_per_row": self.us_per_row,
            "train_seconds": self.train_seconds,
        }


def score_model(model: Model, test: LabelledRows, train_seconds: float = 0) -> Scored:
    labelled, us_per_row = timed(partial(classify_table, model), test.table)
    test = test.numbered_after(model.classes)
    return Scored(test.classes, test.labels, *answers(model, labelled), us_per_row, train_seconds)


def score_peer(
    predict: FromTable, classes: list[str], test: LabelledRows, train_seconds: float = 0
) -> Scored:
    """`predict` gives the probabilities of `classes`."""
    probabilities, us_per_row = timed(predict, test.table)
    test, said = test.numbered_after(classes), (probabilities.argmax(1), probabilities.max(1))
    return Scored(test.classes, test.labels, *said, us_per_row, train_seconds)


def classify_table(model: Model, table: pa.Table) -> pa.Table:
    return pa.concat_tables(
        Classifier(model, scoring=True).classify([Rows(table, model.schema.dialect)])
    )


def answers(model: Model, labelled: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class number and confidence; -1 and 0 if it has no label."""
    names, name_of = factorize(labelled["label"])
    numbers = np.array([model.classes.index(name) if name else -1 for name in names], np.int64)
    confidence = np.zeros(len(labelled))
    confidence[numbers[name_of] >= 0] = to_numpy(labelled["confidence"].drop_null())
    return numbers[name_of], confidence


def timed(predict: Callable[[Any], Result], rows: Any) -> tuple[Result, float]:
    """The prediction, and its microseconds a row after one warm-up."""
    predict(rows[:2048])
    start = time.perf_counter()
    result = predict(rows)
    return result, (time.perf_counter() - start) * 1e6 / len(rows)
