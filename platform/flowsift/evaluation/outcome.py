"""What one model did on one set of test rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.data.dataset import Dataset
from flowsift.evaluation import metrics
from flowsift.prediction import Prediction


@dataclass
class Outcome:
    name: str
    classes: list[str]  # the model's, then any that only the test rows have
    truth: np.ndarray
    prediction: Prediction
    us_per_row: float
    train_seconds: float

    @classmethod
    def of(
        cls,
        name: str,
        predict: Callable[[pa.Table], Prediction],
        classes: list[str],
        test: Dataset,
        train_seconds: float,
    ) -> "Outcome":
        prediction, us_per_row = metrics.timed(predict, test.table)
        names, places = metrics.align(classes, test.classes)
        return cls(name, names, places[test.labels], prediction, us_per_row, train_seconds)

    @property
    def predicted(self) -> np.ndarray:
        expert = self.prediction.expert
        return (
            self.prediction.labels
            if expert is None
            else np.where(expert < 0, -1, self.prediction.labels)
        )

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.truth

    def confusion(self) -> np.ndarray:
        return metrics.confusion(self.truth, self.predicted, len(self.classes))

    def summary(self) -> dict[str, Any]:
        sums = metrics.calibration_sums(self.prediction.probabilities.max(axis=1), self.right)
        return metrics.headline(self.truth, self.predicted) | {
            "calibration_error": metrics.calibration_error(sums, len(self.truth)),
            "us_per_row": self.us_per_row,
            "train_seconds": self.train_seconds,
        }
