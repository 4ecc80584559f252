"""JSON rows of flows, without going through Arrow: a single row must cost microseconds."""

import json
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from flowsift.compute.arrow import repeated, texts, to_arrow
from flowsift.data.flows.cells import parse_numbers, whole_number
from flowsift.data.flows.columns import lay_out
from flowsift.data.flows.dialects import IDENTIFIERS, Dialect, dialect_named
from flowsift.data.flows.features import check_columns, needed_columns, own_columns
from flowsift.data.readers.tables import read_arrow
from flowsift.data.rows import Rows
from flowsift.data.schemas import NUMERIC_IDENTIFIERS
from flowsift.data.targets.replay import MEASURES
from flowsift.errors import InputError, LimitError
from flowsift.models.flows.model import FlowModel
from flowsift.models.prediction import Prediction

Row = dict[str, Any]
_MOST_KEYS = 2000
_FEWEST_IN_CONTEXT = 20


def parse(name: str, body: bytes) -> list[Row]:
    try:
        try:
            document = orjson.loads(body)
        except orjson.JSONDecodeError:  # Python writes Infinity and NaN, which flow tables hold
            document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: not valid JSON: {error}") from None
    rows = document.get("rows") if isinstance(document, dict) else None
    if not isinstance(rows, list) or not all(type(row) is dict for row in rows):
        raise InputError(f'{name}: expected {{"rows": [{{column: value, ...}}, ...]}}')
    return rows


class RowReader:
    """Reads one model's rows. What follows from the column names alone is worked out once."""

    def __init__(self, model: FlowModel) -> None:
        self._model, self._own = model, own_columns(model.schema.columns)
        self._has_categories = needed_columns(self._own) != self._own
        self._has_incidents = bool(model.benign)
        self._layout, self._keys = lru_cache(32)(self._lay_out), lru_cache(32)(self._feature_keys)

    def read(self, name: str, rows: list[Row]) -> tuple[list[Row], np.ndarray]:
        """Each row's identifying columns, and the features × rows."""
        if not rows:
            return [], np.zeros((len(self._model.schema.columns), 0), np.float32)
        header, dialect = tuple(rows[0]), self._dialect(name, rows)
        identifiers = self._layout(name, header)[2]
        features = _numbers(name, rows, self._keys(name, header, dialect))
        if len(self._own) < len(columns := self._model.schema.columns):  # each row is judged alone
            given, features = features, np.full((len(columns), len(rows)), np.nan, np.float32)
            features[np.isin(columns, self._own)] = given
        identities = [
            {"file": name, "row": number}
            | {heading: convert(row.get(key)) for heading, key, convert in identifiers}
            for number, row in enumerate(rows, 1)
        ]
        return identities, features

    def as_table(self, name: str, rows: list[Row]) -> Rows | None:
        """The rows as a table's, if enough have addresses and times to judge together."""
        if rows and self._has_categories:
            return self._as_log(name, rows)
        if len(rows) < _FEWEST_IN_CONTEXT:
            return None
        dialect, key_of = self._dialect(name, rows), self._layout(name, tuple(rows[0]))[1]
        if not key_of.keys() >= {"Src IP", "Dst IP", "Timestamp"}:
            return None
        keys = {dialect.meaning(heading): key for heading, key in key_of.items()}
        measures = [each for each in keys if each in (*self._own, *MEASURES)]
        values = _numbers(name, rows, tuple(keys[each] for each in measures))
        columns = {
            "file": repeated(name, len(rows)),
            "row": to_arrow(np.arange(1, len(rows) + 1)),
            **dict(zip(measures, map(to_arrow, values), strict=True)),
            **{
                heading: texts([_as_text(row.get(keys[heading])) for row in rows])
                for heading in keys.keys() & IDENTIFIERS
            },
            "dropped": repeated("", len(rows)),
        }
        return Rows(pa.table(columns), dialect)

    def _as_log(self, name: str, rows: list[Row]) -> Rows:
        """Its states and flags are text, and a row may leave out what it lacks."""
        keys = dict.fromkeys(key for row in rows for key in row)
        if len(keys) > _MOST_KEYS or len(keys) * len(rows) > 16 * sum(map(len, rows)):
            raise LimitError(f"{name}: the rows have too many different columns")
        try:
            table = pa.table({key: pa.array([row.get(key) for row in rows]) for key in keys})
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise InputError(f"{name}: the rows do not agree on a column: {error}") from None
        return next(read_arrow(name, table, self._model.config.data, self._model.schema.dialect))

    def _dialect(self, name: str, rows: list[Row]) -> Dialect:
        if len(rows[0]) > _MOST_KEYS:
            raise LimitError(f"{name}: a row has more than {_MOST_KEYS} columns")
        layout, key_of, _ = self._layout(name, tuple(rows[0]))

        def values(heading: str) -> np.ndarray:
            return _numbers(name, rows, (key_of[heading],))[0] if heading in key_of else np.zeros(0)

        if given := self._model.config.data.dialect:
            return dialect_named(given)
        return layout.dialect(values, self._model.schema.dialect)

    def answer(self, identities: list[Row], prediction: Prediction) -> list[Row]:
        classes, has_incidents = self._model.classes, self._has_incidents
        columns = (prediction.labels, self._model.stated_confidence(prediction), prediction.unknown)
        for row, label, confidence, unknown in zip(
            identities, *(column.tolist() for column in columns), strict=True
        ):
            row.update(label=classes[label], confidence=confidence, unknown=unknown, reason="")
            if has_incidents:
                row["incident"] = ""
        return identities

    def _lay_out(
        self, name: str, header: tuple[str, ...]
    ) -> tuple[Any, dict[str, str], list[tuple[str, str, Callable]]]:
        layout = lay_out(
            name, list(header), [self._model.schema.dialect.meter == "other"] * len(header), None
        )
        key_of = dict(zip(layout.names, header, strict=True))
        identifiers: list[tuple[str, str, Callable]] = [
            (
                heading,
                key_of[heading],
                _as_whole_number if heading in NUMERIC_IDENTIFIERS else _as_text,
            )
            for heading in IDENTIFIERS
            if heading in key_of
        ]
        return layout, key_of, identifiers

    def _feature_keys(
        self, name: str, header: tuple[str, ...], dialect: Dialect
    ) -> tuple[str, ...]:
        model = self._model
        keys = {
            dialect.meaning(heading): key for heading, key in self._layout(name, header)[1].items()
        }
        check_columns(
            name,
            dialect,
            set(keys),
            model.schema.dialect,
            model.schema.columns,
            model.config.data,
            "the model",
        )
        return tuple(keys[column] for column in self._own)


def _as_text(value: object) -> str:
    return "" if value is None else str(value).strip().encode(errors="replace").decode()


def _as_whole_number(value: object) -> int | None:
    return whole_number(str(value))


def _numbers(name: str, rows: list[Row], keys: tuple[str, ...]) -> np.ndarray:
    try:
        cells = list(map(operator.itemgetter(*keys), rows))
    except KeyError as error:
        number = next(number for number, row in enumerate(rows, 1) if error.args[0] not in row)
        raise InputError(f"{name}: row {number} lacks the column {error}") from None
    try:
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(np.array(cells, np.float32).reshape(len(rows), len(keys)).T)
    except (ValueError, TypeError, OverflowError):
        return np.stack([_parsed(name, rows, key) for key in keys])


def _parsed(name: str, rows: list[Row], key: str) -> np.ndarray:
    faults = np.zeros(len(rows), np.int32)
    values = parse_numbers(
        name, key, texts([_as_text(row[key]) for row in rows]), faults, decimal_comma=False
    )
    if faults.any():
        raise InputError(
            f"{name}: row {faults.argmax() + 1} has text where a number belongs, in column '{key}'"
        )
    return values
