"""From a request's body to its reply's. Anything slow runs off the event loop."""

import asyncio
import io
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import orjson
import pyarrow as pa

from flowsift.capture.packets import PacketCounts
from flowsift.client import ARROW, ServedModel
from flowsift.compute.threads import threads
from flowsift.data.flows.features import needed_columns
from flowsift.data.readers.tables import PARQUET_MAGIC
from flowsift.data.rows import Rows
from flowsift.errors import InputError
from flowsift.floods.detector import shipped
from flowsift.floods.inputs import incidents_in
from flowsift.floods.rows import incident_table
from flowsift.inference.classifier import Batch, Classifier
from flowsift.inference.incidents import in_context
from flowsift.io.inputs import Input
from flowsift.io.writers import records, write_stream
from flowsift.models.flows.model import FlowModel
from flowsift.models.prediction import Prediction
from flowsift_serving import bodies, json_rows
from flowsift_serving.batching import Batcher
from flowsift_serving.metrics import Metrics
from flowsift_serving.settings import Limits
from flowsift_serving.versions import ModelVersion

Result = TypeVar("Result")
RemotePredict = Callable[[ModelVersion, Any], Awaitable[Prediction]]
# Below these, handing work to a thread takes longer than doing it.
_TRIVIAL_BYTES, _TRIVIAL_FLOWS = 16_384, 128


@dataclass(slots=True)
class ClassifyRequest:
    file: str
    body: bytes
    kind: str | None
    reply_kind: str
    explain: bool
    row: int | None  # only this row, counted from 1


class Service:
    def __init__(
        self, limits: Limits, metrics: Metrics, remote_predict: RemotePredict | None = None
    ) -> None:
        self._limits, self._metrics, self._remote_predict = limits, metrics, remote_predict
        # Apart, so that requests whose rows are ready do not queue behind large bodies.
        self._readers, self._predictors = (ThreadPoolExecutor(max(threads(), 2)) for _ in range(2))

    async def answer(self, served: ModelVersion, request: ClassifyRequest) -> bytes:
        is_trivial = len(request.body) < _TRIVIAL_BYTES and request.body.startswith(b"{")
        if not is_trivial:
            request.body = await self._aside(
                bodies.decompressed, request.file, request.body, self._limits
            )
        request.kind = request.kind or bodies.type_of(request.body, served.model)
        if request.kind == bodies.JSON:
            return await self._answer_json(served, request, is_trivial)
        tally = PacketCounts()
        read = partial(
            bodies.read_rows,
            request.file,
            request.body,
            request.kind,
            served.model,
            self._limits,
            tally,
        )
        request.body = b""
        parts = await self._aside(read)
        del read  # and with it the body
        return await self._answer_rows(served, request, parts, tally)

    async def _answer_rows(
        self, served: ModelVersion, request: ClassifyRequest, parts: list[Rows], tally: PacketCounts
    ) -> bytes:
        classifier = Classifier(served.model, explain=request.explain)
        batches = await self._aside(self._prepare, request, classifier, parts)
        predictions = [
            await self.predict(served, batch.inputs, int((batch.reason_of == 0).sum()))
            for batch in batches
        ]
        of_capture = {"skipped_packets": dict(tally.skipped), "warnings": tally.warnings}
        notes = of_capture if request.kind == bodies.CAPTURE else {}
        tables = await self._aside(_finish, classifier, zip(batches, predictions, strict=True))
        if request.row:
            tables = [pa.concat_tables(tables).slice(request.row - 1, 1)]
        for table in tables:
            self._metrics.count_rows(served, table)
        return await self._aside(_reply, served, request, tables, notes)

    async def find_attacks(self, file: str, body: bytes, reply_kind: str) -> bytes:
        def work() -> bytes:
            source = Input.plain(file, bodies.decompressed(file, body, self._limits))
            if source.head().startswith(PARQUET_MAGIC):  # whose size in memory no limit bounds here
                raise InputError(f"{file}: send a capture, or a table as text")
            tally, found = PacketCounts(), []
            for incident in incidents_in([source], tally, shipped()):
                found.append(incident)
                bodies.check_rows(file, len(found), self._limits.rows)
            table = incident_table(found)
            if reply_kind != bodies.JSON:
                return _encoded([table], reply_kind, {})
            notes = {"skipped_packets": dict(tally.skipped), "warnings": tally.warnings}
            return orjson.dumps({"rows": records(table), "packets": tally.packets, **notes})

        return await self._aside(work)

    async def predict(self, served: ModelVersion, inputs: Any, rows: int) -> Prediction:
        if served.batcher is None:
            served.batcher = Batcher(served.model, partial(self._compute, served))
        return await served.batcher.predict(inputs, rows)

    async def check(self, served: ModelVersion) -> None:
        """Predict a made-up row by the path that requests take."""
        await self._compute(served, served.model.made_up(1), 1)

    async def _compute(self, served: ModelVersion, inputs: Any, rows: int) -> Prediction:
        if served.model.schema.kind == "flows" and rows <= _TRIVIAL_FLOWS:
            return served.model.predict(inputs)
        if self._remote_predict and served.model.experts:
            return await self._remote_predict(served, inputs)
        return await asyncio.get_running_loop().run_in_executor(
            self._predictors, served.model.predict, inputs
        )

    async def _aside(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._readers, work, *arguments)

    async def _answer_json(
        self, served: ModelVersion, request: ClassifyRequest, is_trivial: bool
    ) -> bytes:
        assert isinstance(served.model, FlowModel)
        reader = served.row_reader = served.row_reader or json_rows.RowReader(served.model)

        def read() -> tuple[list[json_rows.Row], np.ndarray] | list[Rows]:
            rows = json_rows.parse(request.file, request.body)
            bodies.check_rows(request.file, len(rows), self._limits.rows)
            if table := reader.as_table(request.file, rows):
                return list(in_context(served.model, lambda _: [table]))
            identities, features = reader.read(request.file, rows)
            chosen = self._chosen_rows(request, len(rows))
            return identities[chosen], features[:, chosen]

        def write() -> bytes:
            if request.reply_kind == bodies.JSON and not request.explain:
                return _json(served, reader.answer(identities, prediction), {})
            table, classifier = (
                pa.Table.from_pylist(identities),
                Classifier(served.model, explain=request.explain),
            )
            columns = dict(zip(table.column_names, table.columns, strict=True))
            batch = Batch(columns, features, [""], np.zeros(len(identities), int))
            return _reply(served, request, _finish(classifier, [(batch, prediction)]), {})

        given = read() if is_trivial else await self._aside(read)
        if isinstance(given, list):
            return await self._answer_rows(served, request, given, PacketCounts())
        identities, features = given
        prediction = await self.predict(served, features, len(identities))
        self._metrics.count_prediction(served, prediction)
        return write() if is_trivial and not request.explain else await self._aside(write)

    def _prepare(
        self, request: ClassifyRequest, classifier: Classifier, parts: list[Rows]
    ) -> list[Batch]:
        chosen = self._chosen_rows(request, sum(len(part.table) for part in parts))
        if request.row:  # every row is judged, since its neighbours have a say
            batch = classifier.prepare(Rows.concatenate(parts))
            return [replace(batch, only_explained=chosen.start)]
        return [classifier.prepare(parts.pop(0)) for _ in range(len(parts))]

    def _chosen_rows(self, request: ClassifyRequest, count: int) -> slice:
        if request.row:
            if request.row > count:
                raise InputError(f"{request.file}: row {request.row} was asked for, of {count}")
            return slice(request.row - 1, request.row)
        if request.explain:
            bodies.check_rows(
                f"{request.file}, to be explained", count, self._limits.explained_rows
            )
        return slice(None)


def _finish(
    classifier: Classifier, predicted: Iterable[tuple[Batch, Prediction]]
) -> list[pa.Table]:
    return [table for pair in predicted for table in classifier.finish(*pair)] + classifier.close()


def _reply(
    served: ModelVersion, request: ClassifyRequest, tables: list[pa.Table], notes: dict[str, Any]
) -> bytes:
    if request.reply_kind == bodies.JSON:
        return _json(served, [row for table in tables for row in records(table)], notes)
    return _encoded(tables, request.reply_kind, {"version": served.model.version})


def _encoded(tables: list[pa.Table], kind: str, metadata: dict[str, str]) -> bytes:
    sink = io.BytesIO()
    if kind == ARROW:
        table = pa.concat_tables(tables) if tables else pa.table({})
        table = table.replace_schema_metadata(metadata)
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
    else:
        write_stream(tables, sink, "csv", ["label"])
    return sink.getvalue()


def describe(served: ModelVersion) -> ServedModel:
    model, dialect = served.model, served.model.schema.dialect
    return ServedModel(
        name=served.name,
        version=model.version,
        method=str(model.config.method),
        classes=model.classes,
        benign=model.benign,
        inputs=bodies.accepted_types(model),
        columns=[dialect.spelling(name) for name in needed_columns(model.schema.columns)]
        if dialect
        else [],
    )


def _json(served: ModelVersion, rows: list[dict[str, Any]], notes: dict[str, Any]) -> bytes:
    return orjson.dumps(
        {"model": served.name, "version": served.model.version, "rows": rows, **notes}
    )
