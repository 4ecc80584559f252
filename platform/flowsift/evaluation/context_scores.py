"""Scores a model that reads context three ways, since captures of one app each flatter it."""

import numpy as np
import pyarrow as pa

from flowsift.compute.arrow import factorize
from flowsift.data.labels.classes import number_classes
from flowsift.data.sessions.clients import Timeline
from flowsift.models.base import Model
from flowsift.models.sessions.model import SessionModel

_TOGETHER, _WITHIN_S = 3, 10


class ContextScores:
    def __init__(self, model: Model) -> None:
        self._model = model if isinstance(model, SessionModel) else None
        self._recorded = self._model and self._model.new_neighbourhood()
        self._right, self._rows = np.zeros(3), 0

    def add(self, table: pa.Table) -> None:
        """Rows with a `label`. Those of classes that the model lacks are only neighbours."""
        if not (self._model and self._recorded and "first_seen" in table.column_names):
            return
        model, timeline, (names, name_of) = (
            self._model,
            Timeline.of(table),
            factorize(table["label"]),
        )
        truth = number_classes(model.classes, names)[1][name_of]
        alone, mixed = model.predict(model.inputs(table)), model.new_neighbourhood()
        assert mixed
        overlaid = timeline.overlaid(_TOGETHER, _WITHIN_S, model.config.seed)
        ways = alone, self._recorded.revised(timeline, alone), mixed.revised(overlaid, alone)
        self._right += [(prediction.labels == truth).sum() for prediction in ways]
        self._rows += int((truth < len(model.classes)).sum())

    def result(self) -> dict[str, float] | None:
        if not self._rows:
            return None
        return dict(
            zip(("alone", "as_recorded", "mixed"), (self._right / self._rows).tolist(), strict=True)
        )
