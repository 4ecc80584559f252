"""A trained model of either kind: the one path from rows to labels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pyarrow as pa

from flowsift.arrays import factorize, pick, to_arrow, to_numpy
from flowsift.capture.sessions import VIEW_COLUMNS
from flowsift.config import Config
from flowsift.data.dialects import IDENTIFIERS, Dialect
from flowsift.data.features import check_table, feature_matrix
from flowsift.data.labels import find_benign
from flowsift.data.reading import Rows
from flowsift.data.refine import NO_HANDSHAKE
from flowsift.data.views import Sessions
from flowsift.elm.network import ROWS_AT_ONCE, Elm
from flowsift.elm.novelty import FlowNovelty
from flowsift.ensemble.hosts import judged_by_host
from flowsift.ensemble.novelty import SessionNovelty
from flowsift.ensemble.routing import Ensemble
from flowsift.errors import InputError
from flowsift.prediction import Prediction, in_parallel, threads

Inputs = TypeVar("Inputs")
NO_VIEW = "no expert can read what was captured of it"
ONE_WAY = "the capture is one-way, so an attack would look benign"
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 256, 2048  # sessions; each chunk has a fixed cost


@dataclass
class Verdicts:
    """For some rows that could be judged: class indices, and what goes with them."""

    labels: np.ndarray  # -1 if no expert could judge the row
    confidence: np.ndarray
    strangeness: np.ndarray  # above 0 for a row that is unlike those in training
    expert: np.ndarray

    @property
    def unknown(self) -> np.ndarray:
        return (self.strangeness > 0) & (self.labels >= 0)

    def __getitem__(self, rows: slice) -> "Verdicts":
        return Verdicts(*(column[rows] for column in vars(self).values()))


@dataclass
class Prepared(Generic[Inputs]):
    """Rows that have been checked and are ready to be judged."""

    identity: pa.Table  # the columns that tell a user which row is which
    reasons: list[str]
    reason_of: np.ndarray  # 0 for the rows in `inputs`
    inputs: Inputs
    one_way: np.ndarray | None = None  # the rows of which only one direction was captured


@dataclass
class Model(ABC, Generic[Inputs]):
    method: ClassVar[str]
    config: Config
    classes: list[str]
    facts: dict[str, Any]  # how it was trained and what it scored
    version: str

    @property
    def dialect(self) -> Dialect | None:
        return None

    @property
    def host_limit(self) -> float | None:
        """The largest score of a known host, if `unknown` is a verdict on hosts."""
        return None

    @abstractmethod
    def check(self, rows: Rows) -> None:
        """Refuse rows of another kind."""

    @abstractmethod
    def inputs(self, table: pa.Table) -> Inputs: ...

    @abstractmethod
    def made_up(self, rows: int) -> Inputs:
        """Inputs that run every part of the model."""

    @abstractmethod
    def join(self, parts: list[Inputs]) -> Inputs: ...

    @abstractmethod
    def predict(self, table: pa.Table) -> Prediction:
        """From loaded rows to probabilities."""

    @abstractmethod
    def judge(self, inputs: Inputs) -> Verdicts: ...

    @abstractmethod
    def _identity(self, table: pa.Table) -> pa.Table: ...

    def prepare(self, rows: Rows) -> Prepared[Inputs]:
        self.check(rows)
        found, found_of = factorize(rows.table["dropped"])
        # A session caught mid-stream is not trained on, but still gets a label.
        reasons = ["", *(reason for reason in found if reason not in ("", NO_HANDSHAKE))]
        reason_of = np.array(
            [reasons.index(reason) if reason in reasons else 0 for reason in found]
        )[found_of]
        judged = rows.table.filter(to_arrow(reason_of == 0)) if reason_of.any() else rows.table
        one_way = None if rows.one_way is None else to_numpy(rows.one_way)
        return Prepared(
            self._identity(rows.table), reasons, reason_of, self.inputs(judged), one_way
        )

    def finish(
        self,
        prepared: Prepared[Inputs],
        verdicts: Verdicts,
        notes: dict[str, list[str]] | None = None,
    ) -> pa.Table:
        """Every row, with its verdict or the reason that it has none."""
        judged, reason_of = prepared.reason_of == 0, prepared.reason_of.copy()

        def spread(values: np.ndarray, otherwise: int) -> np.ndarray:
            everyone = np.full(len(judged), otherwise, values.dtype)
            everyone[judged] = values
            return everyone

        labels = spread(verdicts.labels, -1)
        reason_of[judged & (labels < 0)] = len(prepared.reasons)
        is_withheld = self._cannot_be_cleared(prepared, labels)
        labels[is_withheld], reason_of[is_withheld] = -1, len(prepared.reasons) + 1
        columns = {
            "label": pick(["", *self.classes], labels + 1),
            "confidence": to_arrow(spread(verdicts.confidence, 0), labels >= 0),
            **self._expert_column(spread(verdicts.expert, -1)),
            "unknown": to_arrow(spread(verdicts.unknown, False) | is_withheld),
            "reason": pick([*prepared.reasons, NO_VIEW, ONE_WAY], reason_of),
        }
        if self.host_limit is not None:
            columns["strangeness"] = to_arrow(spread(verdicts.strangeness, 0), labels >= 0)
        for name, values in (notes or {}).items():
            columns[name] = pick(["", *values], spread(np.arange(1, len(values) + 1), 0))
        identity = prepared.identity
        return pa.table([*identity.columns, *columns.values()], [*identity.column_names, *columns])

    def classify(self, rows: Rows) -> pa.Table:
        prepared = self.prepare(rows)
        return self.finish(prepared, self.judge(prepared.inputs))

    def settled(self, tables: Iterable[pa.Table]) -> Iterable[pa.Table]:
        """Finished tables, with the verdicts that need all of a file's rows."""
        return tables if self.host_limit is None else judged_by_host(tables, self.host_limit)

    def _expert_column(self, experts: np.ndarray) -> dict[str, pa.Array]:
        return {}

    def _cannot_be_cleared(self, prepared: Prepared[Inputs], labels: np.ndarray) -> np.ndarray:
        """The one-way flows that look benign to a model that learned from both directions."""
        if prepared.one_way is not None and prepared.one_way.any():
            benign = find_benign(self.classes, self.config.data.benign)
            replies = self.facts.get("profile", {}).get("Total Bwd packets")
            if benign is not None and not (replies and replies["edges"] == [0]):
                return np.asarray(prepared.one_way & (labels == benign))
        return np.zeros(len(labels), bool)


def _verdicts(prediction: Prediction, labels: np.ndarray, strangeness: np.ndarray) -> Verdicts:
    expert = np.zeros(len(labels), np.int64) if prediction.expert is None else prediction.expert
    confidence = (
        prediction.probabilities[np.arange(len(labels)), labels].astype(np.float64).round(4)
    )
    return Verdicts(np.where(expert < 0, -1, labels), confidence, strangeness, expert)


@dataclass
class SessionModel(Model[Sessions]):
    method = "ensemble"
    ensemble: Ensemble
    novelty: SessionNovelty

    @property
    def host_limit(self) -> float | None:
        by_host = self.config.ensemble.unknown_by == "host"
        return float(self.novelty.host_limit[0]) if by_host else None

    def check(self, rows: Rows) -> None:
        if rows.dialect:
            raise InputError(
                f"{rows.table['file'][0]}: this is a flow table, but the model classifies the"
                " sessions of captures"
            )

    def inputs(self, table: pa.Table) -> Sessions:
        return self.ensemble.views(table, self.config.mask)

    def made_up(self, rows: int) -> Sessions:
        return Sessions.made_up(rows)

    def join(self, parts: list[Sessions]) -> Sessions:
        return Sessions.concatenate(parts)

    def predict(self, table: pa.Table) -> Prediction:
        parts = self._in_chunks(
            lambda rows: self.ensemble.predict(self.inputs(table[rows])), len(table)
        )
        return Prediction(
            *(
                np.concatenate([getattr(part, name) for part in parts])
                for name in ("probabilities", "expert")
            )
        )

    def judge(self, inputs: Sessions, chosen: np.ndarray | None = None) -> Verdicts:
        """`chosen` gives each row's expert, if the selector has run elsewhere."""

        def judge_some(rows: slice) -> Verdicts:
            sessions = inputs[rows]
            routes = self.ensemble.choose(sessions) if chosen is None else chosen[rows]
            prediction = Prediction(self.ensemble.answer(sessions, routes), routes)
            labels = prediction.labels
            strangeness = self.novelty.strangeness(
                self.ensemble.readable(sessions),
                labels,
                names_hidden=self.config.mask.server_name,
                exact=self.host_limit is not None,
            )
            return _verdicts(prediction, labels, strangeness)

        columns = zip(
            *(vars(part).values() for part in self._in_chunks(judge_some, len(inputs))), strict=True
        )
        return Verdicts(*map(np.concatenate, columns))

    def _in_chunks(self, work: Any, rows: int) -> Any:
        if self.ensemble.has_networks:  # torch has threads of its own
            return [work(slice(0, rows))]
        chunks = threads() * (rows // (threads() * _MOST_AT_ONCE) + 1)  # as many for each thread
        return in_parallel(work, rows, max(-(-rows // chunks), _FEWEST_AT_ONCE))

    def _identity(self, table: pa.Table) -> pa.Table:
        hidden = {*VIEW_COLUMNS, "macs", "dropped", "label", "row_id", "from_capture"}
        return table.select([name for name in table.column_names if name not in hidden])

    def _expert_column(self, experts: np.ndarray) -> dict[str, pa.Array]:
        return {"expert": pick(["", *(route.name for route in self.ensemble.routes)], experts + 1)}


@dataclass
class FlowModel(Model[np.ndarray]):
    method = "elm"
    elm: Elm
    novelty: FlowNovelty
    columns: list[str]
    trained_on: Dialect

    @property
    def dialect(self) -> Dialect:
        return self.trained_on

    def check(self, rows: Rows) -> None:
        check_table(rows, self.dialect, self.columns, self.config.data, "the model")

    def inputs(self, table: pa.Table) -> np.ndarray:
        return feature_matrix(table, self.columns)

    def made_up(self, rows: int) -> np.ndarray:
        return np.zeros((len(self.columns), rows), np.float32)

    def join(self, parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts, axis=1)

    def predict(self, table: pa.Table) -> Prediction:
        # In parts, so that the features are still in cache when the network reads them.
        parts = in_parallel(
            lambda rows: self.elm.predict(self.inputs(table[rows])), len(table), ROWS_AT_ONCE
        )
        return Prediction(np.concatenate([part.probabilities for part in parts]))

    def judge(self, inputs: np.ndarray) -> Verdicts:
        prediction = self.elm.predict(inputs)
        labels = prediction.labels
        flags = in_parallel(
            lambda rows: self.novelty.is_unknown(self.elm.scale(inputs[:, rows]), labels[rows]),
            len(labels),
            4096,
        )
        return _verdicts(prediction, labels, np.concatenate(flags).astype(np.float32))

    def _identity(self, table: pa.Table) -> pa.Table:
        present = set(table.column_names)
        columns = {name: table[name] for name in ("file", "row", *IDENTIFIERS) if name in present}
        return pa.table(
            {
                name: _whole_numbers(column) if name in NUMERIC_IDENTIFIERS else column
                for name, column in columns.items()
            }
        )


NUMERIC_IDENTIFIERS = ("Src Port", "Dst Port", "Protocol")


def whole_number(text: str | None) -> int | None:
    digits = (text or "").removesuffix(".0")
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 10 else None


def _whole_numbers(column: pa.ChunkedArray) -> pa.Array:
    try:
        return column.cast(pa.int32())
    except pa.ArrowInvalid:
        written, index = factorize(column)
        numbers = np.array(
            [-1 if (number := whole_number(text)) is None else number for text in written], np.int32
        )[index]
        return to_arrow(numbers, numbers >= 0)
