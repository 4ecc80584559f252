"""Scores a stream of labelled rows, among them rows of classes that the model lacks."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.compute import metrics
from flowsift.compute.arrow import factorize, to_numpy
from flowsift.data.labels.classes import ATTACK, BENIGN, binary_label, number_classes
from flowsift.evaluation.scoring import answers
from flowsift.models.base import Model

_UNKNOWN = "(unknown)"


class RunningScores:
    def __init__(self, model: Model) -> None:
        self._model, self._settings = model, model.config.data
        # A model trained on binary labels needs them so; one that was not can be scored so too.
        self._is_folded = self._settings.binary and not set(model.classes) <= {BENIGN, ATTACK}
        self._classes = [ATTACK, BENIGN] if self._is_folded else model.classes
        self._numbers = number_classes(self._classes, self._as_scored(model.classes))[1]
        self._matrix = np.zeros((len(self._classes) + 1, len(self._classes) + 2), np.int64)
        self._flags = np.zeros((2, 2), np.int64)  # whether the class is new × whether flagged
        self._calibration, self._new_classes = np.zeros(10), set[str]()

    def add(self, labelled: Iterable[pa.Table]) -> None:
        """The classifier's rows, with their `truth`."""
        unknown = len(self._classes)
        for table in labelled:
            names, name_of = factorize(table["truth"])
            classes, numbers = number_classes(self._classes, self._as_scored(names))
            self._new_classes.update(classes[unknown:])
            truth = np.minimum(numbers, unknown)[name_of]
            said, confidence = answers(self._model, table)
            said = np.where(said < 0, -1, self._numbers[said])
            is_new, is_flagged = truth == unknown, to_numpy(table["unknown"])
            self._matrix += metrics.confusion(
                truth, np.where(is_new & is_flagged, unknown, said), unknown + 1
            )
            np.add.at(self._flags, (is_new.astype(int), is_flagged.astype(int)), 1)
            self._calibration += metrics.calibration_sums(
                confidence[~is_new], (said == truth)[~is_new]
            )

    def result(self) -> dict[str, Any]:
        familiar, new = self._flags.sum(axis=1).tolist()
        error = metrics.calibration_error(self._calibration, familiar)
        return {
            "rows": familiar + new,
            **metrics.scores(self._matrix, [*self._classes, _UNKNOWN]),
            "calibration_error": None if self._is_folded else error,
            "unknown": {
                "classes": sorted(self._new_classes),
                "rows": new,
                "flagged": int(self._flags[1, 1]) / new if new else None,
                "false_alarms": int(self._flags[0, 1]) / familiar if familiar else None,
            },
        }

    def _as_scored(self, names: list[str]) -> list[str]:
        benign = self._settings.benign
        return [binary_label(name, benign) for name in names] if self._settings.binary else names
