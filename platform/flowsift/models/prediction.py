"""What a model says about some rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class Prediction:
    probabilities: np.ndarray  # rows × classes, calibrated
    labels: np.ndarray  # -1 if no expert can read the row
    confidence: np.ndarray
    strangeness: np.ndarray  # above 0 for a row that is unlike those in training
    expert: np.ndarray

    @classmethod
    def of(
        cls,
        probabilities: np.ndarray,
        strangeness: Callable[[np.ndarray], np.ndarray],
        expert: np.ndarray,
    ) -> "Prediction":
        """`strangeness` is given the likeliest classes."""
        labels = probabilities.argmax(axis=1)
        confidence = probabilities[np.arange(len(labels)), labels].astype(np.float64).round(4)
        given = np.where(expert < 0, -1, labels)
        return cls(probabilities, given, confidence, strangeness(labels), expert)

    @classmethod
    def concatenate(cls, parts: Sequence["Prediction"]) -> "Prediction":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, columns))

    @property
    def unknown(self) -> np.ndarray:
        return (self.strangeness > 0) & (self.labels >= 0)

    def __getitem__(self, rows: slice | np.ndarray) -> "Prediction":
        return Prediction(*(column[rows] for column in vars(self).values()))
