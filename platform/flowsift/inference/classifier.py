"""The one path from rows to labelled rows: for files, pipes, HTTP, scoring and timing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.compute.arrow import factorize, pick, to_arrow, to_numpy
from flowsift.data.rows import Rows
from flowsift.data.sessions.refine import NO_HANDSHAKE
from flowsift.inference import incidents
from flowsift.models.base import Model
from flowsift.models.prediction import Prediction

NO_VIEW = "no expert can read what was captured of it"
ONE_WAY = "the capture is one-way, so an attack would look benign"
VERDICT_COLUMNS = ("label", "confidence", "unknown", "reason")


@dataclass
class Batch:
    """Rows that have been checked, and are ready for the model."""

    columns: dict[str, pa.ChunkedArray]  # that go on to the output
    inputs: Any
    reasons: list[str]
    reason_of: np.ndarray  # 0 for the rows in `inputs`
    one_way: np.ndarray | None = None  # the rows of which only one direction was captured
    usable: pa.Table | None = None  # the rows in `inputs`
    only_explained: int | None = None  # one row, if the others are there only as its neighbours


class Classifier:
    """Labels one stream, whose batches come in time order. `carried` columns are passed through.

    With `scoring`, every row has its calibrated confidence, even if it is unknown.
    The server takes the steps of `push` one by one, to let requests share a `predict`.
    """

    def __init__(
        self,
        model: Model,
        *,
        explain: bool = False,
        carried: Sequence[str] = (),
        scoring: bool = False,
    ) -> None:
        self._model, self._explain, self._scoring = model, explain, scoring
        self._carried = *carried, incidents.VECTOR, incidents.CONFIDENCE
        self._state = model.new_stream()

    def classify(self, batches: Iterable[Rows]) -> Iterator[pa.Table]:
        for rows in batches:
            yield from self.push(rows)
        yield from self.close()

    def push(self, rows: Rows) -> list[pa.Table]:
        batch = self.prepare(rows)
        return self.finish(batch, self._model.predict(batch.inputs))

    def prepare(self, rows: Rows) -> Batch:
        model, table = self._model, rows.table
        model.schema.check(rows, model.config.data, "the model")
        found, found_of = factorize(table["dropped"])
        # A session caught mid-stream is not trained on, but still gets a label.
        reasons = ["", *(reason for reason in found if reason not in ("", NO_HANDSHAKE))]
        numbers = [reasons.index(reason) if reason in reasons else 0 for reason in found]
        reason_of = np.array(numbers)[found_of]
        usable = table.filter(to_arrow(reason_of == 0)) if reason_of.any() else table
        carried = {name: table[name] for name in self._carried if name in table.column_names}
        columns = model.schema.identity(table) | carried
        one_way = None if rows.one_way is None else to_numpy(rows.one_way)
        return Batch(columns, model.inputs(usable), reasons, reason_of, one_way, usable)

    def finish(self, batch: Batch, prediction: Prediction) -> list[pa.Table]:
        """The rows that are final, each with its label or the reason that it has none."""
        model, usable, reason_of = self._model, batch.reason_of == 0, batch.reason_of.copy()

        if batch.usable is not None:
            prediction = self._state.revise(batch.usable, prediction)

        def spread(values: np.ndarray, otherwise: int) -> np.ndarray:
            if len(values) == len(usable):
                return values
            everyone = np.full(len(usable), otherwise, values.dtype)
            everyone[usable] = values
            return everyone

        labels = spread(prediction.labels, -1)
        reason_of[usable & (labels < 0)] = len(batch.reasons)
        unknown = spread(prediction.unknown, False)
        if batch.one_way is not None and model.benign and _learned_from_replies(model):
            is_withheld = batch.one_way & (labels == model.classes.index(model.benign))
            labels, unknown = np.where(is_withheld, -1, labels), unknown | is_withheld
            reason_of[is_withheld] = len(batch.reasons) + 1
        confidence = prediction.confidence if self._scoring else model.stated_confidence(prediction)
        columns = {
            "label": pick(["", *model.classes], labels + 1),
            "confidence": to_arrow(spread(confidence, 0), labels >= 0),
        }
        if model.experts:
            columns["expert"] = pick(["", *model.experts], spread(prediction.expert, -1) + 1)
        columns["unknown"] = to_arrow(unknown)
        columns["reason"] = pick([*batch.reasons, NO_VIEW, ONE_WAY], reason_of)
        if self._state.reads_strangeness:
            columns["strangeness"] = to_arrow(spread(prediction.strangeness, 0), labels >= 0)
        if self._explain:
            columns |= self._explanations(batch, prediction)
        columns = incidents.overruled(model, batch.columns | columns)
        return self._state.push(pa.table(list(columns.values()), list(columns)))

    def _explanations(self, batch: Batch, prediction: Prediction) -> dict[str, pa.Array]:
        inputs, rows = batch.inputs, np.flatnonzero(batch.reason_of == 0)
        if batch.only_explained is not None and batch.usable is not None:
            own = np.flatnonzero(rows == batch.only_explained)
            inputs = self._model.inputs(batch.usable.take(to_arrow(own)))
            rows, prediction = rows[own], prediction[own]
        places = np.zeros(len(batch.reason_of), int)
        places[rows] = np.arange(1, len(rows) + 1)
        explained = self._model.explain(inputs, prediction)
        return {name: pick(["", *lines], places) for name, lines in explained.items()}

    def close(self) -> list[pa.Table]:
        """The rows that were held back, once the stream has ended."""
        return self._state.close()


def _learned_from_replies(model: Model) -> bool:
    replies = model.training["profile"].get("Total Bwd packets")
    return not (replies and replies["edges"] == [0])
