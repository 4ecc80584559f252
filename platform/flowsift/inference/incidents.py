"""Adds what no single flow shows: its target's load, and the incident that it is part of."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.capture.packets import Onlooker
from flowsift.compute.arrow import factorize, pick, repeated, to_arrow, to_numpy
from flowsift.data.rows import Rows
from flowsift.data.sources import Kind
from flowsift.data.targets.columns import with_target_columns
from flowsift.data.targets.replay import Replay, blocks, flows_of, has_measures
from flowsift.floods.detector import shipped
from flowsift.floods.finder import Finder
from flowsift.floods.incident import Incident
from flowsift.floods.tables import flows_in, incidents_among
from flowsift.models.base import Model

VECTOR, CONFIDENCE = "Incident vector", "Incident confidence"  # no table's column gets such a name
_REMEMBERED = 1024  # incidents that have ended, for their flows that have not
_FLOOD = re.compile("(?i)dos|flood")  # in a class's name


def in_context(
    model: Model, read: Callable[[Onlooker | None], Iterable[Rows]], kind: Kind | None = "table"
) -> Iterator[Rows]:
    """One file's rows, for `Classifier`. `read` shows a capture's packets as it goes."""
    # A data set keeps its rows' target features, but not the rows that had no label.
    if model.schema.kind != "flows" or kind == "dataset":
        return iter(read(None))
    batches = _marked(read, kind is None) if model.benign else read(None)
    return with_target_columns(batches, model.config.data, kind is None)


def _marked(read: Callable[[Onlooker], Iterable[Rows]], is_piped: bool) -> Iterator[Rows]:
    finder, ended = Finder(shipped()), deque[Incident](maxlen=_REMEMBERED)
    batches = iter(read(lambda batch: ended.extend(finder.push(batch))))
    if (first := next(batches, None)) is None:
        return
    batches = chain([first], batches)
    if first.one_way is not None:  # a flow gets its row only after all its packets were seen
        for rows in batches:
            incidents = [*ended, *finder.so_far()]
            yield _mark(rows, flows_of(rows if incidents else rows[:0]), incidents)
    elif has_measures(first):
        replay = Replay()
        for rows in blocks(batches, is_piped):
            flows = flows_of(rows)
            yield _mark(rows, flows, incidents_among(flows, replay, shipped()))
    else:
        yield from batches


def _mark(rows: Rows, flows: np.ndarray, incidents: list[Incident]) -> Rows:
    number = np.zeros(len(rows.table), np.int32)
    for place, incident in enumerate(incidents, 1):
        number[flows_in(incident, flows)["row"]] = place
    confidences = np.array([0, *(incident.confidence for incident in incidents)])
    vectors = pick(["", *(incident.vector for incident in incidents)], number)
    table = rows.table.append_column(VECTOR, vectors)
    return replace(rows, table=table.append_column(CONFIDENCE, to_arrow(confidences[number])))


def overruled(model: Model, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """The labelled columns, in which every flow of an incident is an attack."""
    columns, labels = dict(columns), columns["label"]
    vectors, confidence = columns.pop(VECTOR, None), columns.pop(CONFIDENCE, None)
    if vectors is None:
        return columns | {"incident": repeated("", len(labels))} if model.benign else columns
    (names, name_of), (found, found_of) = factorize(labels), factorize(vectors)
    is_innocent = np.isin(names, ["", str(model.benign)])[name_of] | to_numpy(columns["unknown"])
    is_wrong = to_arrow(is_innocent & (np.array(found) != "")[found_of])
    attacks = [name for name in model.classes if name != model.benign]
    fitting = [name for name in attacks if len(attacks) == 1 or name.casefold() == "ddos"]
    is_borne_out = np.array([name in attacks and bool(_FLOOD.search(name)) for name in names], bool)
    guessed = pc.if_else(to_arrow(is_borne_out[name_of]), labels, vectors)
    right = {
        "label": repeated(fitting[0], len(labels)) if fitting else guessed,
        "confidence": confidence,
        "unknown": to_arrow(np.zeros(len(labels), bool)),
        "reason": repeated("", len(labels)),
    }
    changed = {name: pc.if_else(is_wrong, value, columns[name]) for name, value in right.items()}
    return columns | changed | {"incident": vectors}
