"""`classify`: a label for every session or row."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from flowsift.arrays import to_numpy
from flowsift.capture.packets import Tally
from flowsift.config import Overrides
from flowsift.data import labels
from flowsift.data.dialects import IDENTIFIERS
from flowsift.data.reading import SESSION_COLUMNS, read_file
from flowsift.data.sources import Sources, find_files
from flowsift.errors import InputError
from flowsift.evaluation.summary import Summary
from flowsift.interrupts import until_interrupted
from flowsift.model import NUMERIC_IDENTIFIERS, Model, Prepared, Verdicts
from flowsift.output import conform
from flowsift.prefetch import prefetched
from flowsift.storage import PathLike
from flowsift.workflows.models import open_model_for
from flowsift.workflows.results import Stream

if TYPE_CHECKING:
    import pandas as pd

_VOLUME_COLUMNS = (
    ("fwd_bytes", "bwd_bytes"),
    ("Total Length of Fwd Packet", "Total Length of Bwd Packet"),
)
_VERDICT_COLUMNS = ["label", "confidence", "unknown", "reason"]


def classify(
    model: PathLike,
    inputs: "Sources | pd.DataFrame",
    output: PathLike | None = None,
    *,
    explain: bool = False,
    server: str | None = None,
    settings: Overrides = (),
) -> "pd.DataFrame":
    """Label captures, flow tables or a DataFrame of flows. The summary is in the result's `attrs`.

    With `server`, `model` is the name of a model served at that URL.
    """
    return stream_labels(model, inputs, explain, server, settings).to_frame(output)


def stream_labels(
    model: PathLike, inputs: Any, explain: bool, server: str | None, settings: Overrides
) -> Stream:
    if server:
        if settings:
            raise InputError("settings cannot be changed on a server's model")
        return _from_server(server, str(model), inputs, explain)
    files = [] if hasattr(inputs, "columns") else find_files(inputs)
    loaded, tally = open_model_for("classify", model, settings, files), Tally()
    summary = Summary(benign_class(loaded))
    if not files:
        from flowsift.data.tables import read_arrow

        parts, is_mixed = (
            read_arrow(
                "DataFrame",
                pa.Table.from_pandas(inputs, preserve_index=False),
                loaded.config.data,
                loaded.dialect,
            ),
            False,
        )
    else:
        parts = (
            rows for file in files for rows in read_file(file, loaded.config, loaded.dialect, tally)
        )
        parts = prefetched(parts) if all(file.kind for file in files) else parts
        is_mixed = len(files) > 1 or files[0].kind == "dataset"

    def finished() -> Iterator[pa.Table]:
        for rows in until_interrupted(parts):  # before `settled`, which holds rows back
            prepared = loaded.prepare(rows)
            table = finish(loaded, prepared, loaded.judge(prepared.inputs), explain)
            summary.add_volumes(table, _volumes(rows.table))
            yield table

    def tables() -> Iterator[pa.Table]:
        for table in loaded.settled(finished()):
            summary.add(table)
            yield _with_every_identifier(table) if is_mixed and loaded.dialect else table

    identity = ["file", "row", *IDENTIFIERS] if loaded.dialect else list(SESSION_COLUMNS)
    return Stream(
        tables(),
        identity + _VERDICT_COLUMNS,
        lambda: summary.result() | {"skipped_packets": dict(tally.skipped)},
        files,
    )


def finish(model: Model, prepared: Prepared, verdicts: Verdicts, explain: bool) -> pa.Table:
    notes = None
    if explain:
        from flowsift.evaluation import explain as explaining

        notes = explaining.explain(model, prepared.inputs, verdicts)
    return model.finish(prepared, verdicts, notes)


def benign_class(model: Model) -> str | None:
    place = labels.find_benign(model.classes, model.config.data.benign) if model.dialect else None
    return None if place is None else model.classes[place]


def _volumes(table: pa.Table) -> np.ndarray | None:
    for pair in _VOLUME_COLUMNS:
        if set(pair) <= set(table.column_names):
            volumes: np.ndarray = np.add.reduce(
                [to_numpy(table[name]) for name in pair], axis=0, dtype=np.float64
            )
            return np.nan_to_num(volumes, posinf=0, neginf=0)
    return None


def _with_every_identifier(table: pa.Table) -> pa.Table:
    """Tables of different dialects can then share one output."""
    identifiers = [
        (name, pa.int32() if name in NUMERIC_IDENTIFIERS else pa.string()) for name in IDENTIFIERS
    ]
    rest = [field for field in table.schema if field.name not in IDENTIFIERS]
    return conform(table, pa.schema([*rest[:2], *identifiers, *rest[2:]]))


def _from_server(url: str, name: str, inputs: Any, explain: bool) -> Stream:
    from flowsift.client import Client

    client = Client(url)
    described = client.model(name)
    summary = Summary(described["benign"])
    files = [] if hasattr(inputs, "columns") else find_files(inputs)
    sources = [file.location for file in files] or [inputs]

    def tables() -> Iterator[pa.Table]:
        with client:
            for source in sources:
                table = client.classify_to_arrow(name, source, explain=explain)
                if len(table):
                    summary.add_volumes(table, _volumes(table))
                    summary.add(table)
                    yield (
                        _with_every_identifier(table)
                        if len(sources) > 1 and described["method"] == "elm"
                        else table
                    )

    return Stream(tables(), ["file", *_VERDICT_COLUMNS], summary.result, files)
