"""`classify`: a label for every session or row."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from flowsift.capture.packets import PacketCounts
from flowsift.compute.threads import prefetched
from flowsift.config import Overrides
from flowsift.data.flows.dialects import IDENTIFIERS
from flowsift.data.readers.captures import SESSION_COLUMNS
from flowsift.data.readers.files import read_file, read_frame, read_session_files
from flowsift.data.rows import Rows
from flowsift.data.schemas import NUMERIC_IDENTIFIERS, FlowSchema
from flowsift.data.sources import Sources, find_files
from flowsift.errors import InputError
from flowsift.inference.classifier import VERDICT_COLUMNS, Classifier
from flowsift.inference.incidents import in_context
from flowsift.inference.summary import Summary
from flowsift.io.interrupts import until_interrupted
from flowsift.io.storage import PathLike
from flowsift.io.writers import conform
from flowsift.workflows.models import open_model_for
from flowsift.workflows.row_stream import RowStream

if TYPE_CHECKING:
    import pandas as pd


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
) -> RowStream:
    if server:
        if settings:
            raise InputError("settings cannot be changed on a server's model")
        return _from_server(server, str(model), inputs, explain)
    files = [] if hasattr(inputs, "columns") else find_files(inputs)
    loaded, tally = open_model_for("classify", model, settings, files), PacketCounts()
    config, dialect, summary = loaded.config, loaded.schema.dialect, Summary(loaded.benign)
    batches: Iterator[Rows]
    if not files:
        table = pa.Table.from_pandas(inputs, preserve_index=False)
        batches = in_context(loaded, lambda _: read_frame("DataFrame", table, config, dialect))
    elif config.reads == "sessions":
        batches = read_session_files(files, config, tally)
    else:
        batches = (
            rows
            for file in files
            for rows in in_context(
                loaded, partial(read_file, file, config, dialect, tally), file.kind
            )
        )
    if files and all(file.kind for file in files):
        batches = prefetched(batches)
    is_mixed = len(files) > 1 or any(file.kind == "dataset" for file in files)
    classifier = Classifier(loaded, explain=explain, carried=FlowSchema.volume_columns)
    tables = _summed_up(classifier.classify(until_interrupted(batches)), summary)
    identity = ("file", "row", *IDENTIFIERS) if config.reads == "flows" else SESSION_COLUMNS
    return RowStream(
        map(_with_every_identifier, tables) if is_mixed and config.reads == "flows" else tables,
        [*identity, *VERDICT_COLUMNS, *["incident"] * bool(loaded.benign)],
        lambda: summary.result() | {"skipped_packets": dict(tally.skipped)},
        files,
    )


def _summed_up(tables: Iterable[pa.Table], summary: Summary) -> Iterator[pa.Table]:
    for table in tables:
        summary.add(table)
        yield table.drop_columns([*{*FlowSchema.volume_columns} & {*table.column_names}])


def _with_every_identifier(table: pa.Table) -> pa.Table:
    """Tables of different dialects can then share one output."""
    identifiers = [
        (name, pa.int32() if name in NUMERIC_IDENTIFIERS else pa.string()) for name in IDENTIFIERS
    ]
    rest = [field for field in table.schema if field.name not in IDENTIFIERS]
    return conform(table, pa.schema([*rest[:2], *identifiers, *rest[2:]]))


def _from_server(url: str, name: str, inputs: Any, explain: bool) -> RowStream:
    from flowsift.client import Client

    client = Client(url)
    described = client.model(name)
    summary = Summary(described["benign"])
    files = [] if hasattr(inputs, "columns") else find_files(inputs)
    sources = [file.location for file in files] or [inputs]

    def replies() -> Iterator[pa.Table]:
        with client:
            for source in sources:
                yield client.classify_to_arrow(name, source, explain=explain)

    tables = _summed_up(filter(len, replies()), summary)
    if len(sources) > 1 and described["columns"]:
        tables = map(_with_every_identifier, tables)
    return RowStream(tables, ["file", *VERDICT_COLUMNS], summary.result, files)
