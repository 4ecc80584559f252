"""From a request's body to its reply's. Anything slow runs off the event loop."""

import asyncio
import io
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import orjson
import pyarrow as pa

from flowsift.capture.packets import Tally
from flowsift.client import ARROW, ServedModel
from flowsift.data.reading import Rows
from flowsift.errors import InputError
from flowsift.model import FlowModel, Prepared, Verdicts
from flowsift.output import records, write_stream
from flowsift.prediction import threads
from flowsift.workflows.classify import benign_class, finish
from flowsift_serving import bodies, json_rows
from flowsift_serving.batching import Batcher
from flowsift_serving.metrics import Metrics
from flowsift_serving.settings import Limits
from flowsift_serving.shelf import Edition

Result = TypeVar("Result")
RemoteJudge = Callable[[Edition, Any], Awaitable[Verdicts]]
# Below these, handing work to a thread takes longer than doing it.
_TRIVIAL_BYTES, _TRIVIAL_FLOWS = 16_384, 128


@dataclass(slots=True)
class Question:
    file: str
    body: bytes
    kind: str | None
    reply_kind: str
    explain: bool
    row: int | None  # only this row, counted from 1


class Service:
    def __init__(
        self, limits: Limits, metrics: Metrics, remote_judge: RemoteJudge | None = None
    ) -> None:
        self._limits, self._metrics, self._remote_judge = limits, metrics, remote_judge
        # Apart, so that requests whose rows are ready do not queue behind large bodies.
        self._readers, self._judges = (ThreadPoolExecutor(max(threads(), 2)) for _ in range(2))

    async def answer(self, edition: Edition, question: Question) -> bytes:
        is_trivial = len(question.body) < _TRIVIAL_BYTES and question.body.startswith(b"{")
        if not is_trivial:
            question.body = await self._aside(
                bodies.decompressed, question.file, question.body, self._limits
            )
        question.kind = question.kind or bodies.type_of(question.body, edition.model)
        if question.kind == bodies.JSON:
            return await self._answer_json(edition, question, is_trivial)
        tally = Tally()
        prepared = await self._aside(self._prepare, edition, question, tally)
        verdicts = [
            await self.judge(edition, part.inputs, int((part.reason_of == 0).sum()))
            for part in prepared
        ]
        of_capture = {"skipped_packets": dict(tally.skipped), "warnings": tally.warnings}
        notes = of_capture if question.kind == bodies.CAPTURE else {}
        return await self._aside(self._reply, edition, question, prepared, verdicts, notes)

    async def judge(self, edition: Edition, inputs: Any, rows: int) -> Verdicts:
        if Batcher not in edition.cache:
            edition.cache[Batcher] = Batcher(edition.model, partial(self._judge_batch, edition))
        return await edition.cache[Batcher].judge(inputs, rows)

    async def check(self, edition: Edition) -> None:
        """Judge a made-up row by the path that requests take."""
        await self._compute(edition, edition.model.made_up(1), 1)

    async def _judge_batch(self, edition: Edition, inputs: Any, rows: int) -> Verdicts:
        verdicts = await self._compute(edition, inputs, rows)
        self._metrics.count_rows(edition, verdicts)
        return verdicts

    async def _compute(self, edition: Edition, inputs: Any, rows: int) -> Verdicts:
        if edition.model.dialect and rows <= _TRIVIAL_FLOWS:
            return edition.model.judge(inputs)
        if self._remote_judge and not edition.model.dialect:
            return await self._remote_judge(edition, inputs)
        return await asyncio.get_running_loop().run_in_executor(
            self._judges, edition.model.judge, inputs
        )

    async def _aside(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._readers, work, *arguments)

    async def _answer_json(self, edition: Edition, question: Question, is_trivial: bool) -> bytes:
        assert isinstance(edition.model, FlowModel)
        reader = edition.cache.get(json_rows) or edition.cache.setdefault(
            json_rows, json_rows.RowReader(edition.model)
        )

        def read() -> tuple[list[json_rows.Row], np.ndarray]:
            rows = json_rows.parse(question.file, question.body)
            bodies.check_rows(question.file, len(rows), self._limits.rows)
            identities, features = reader.read(question.file, rows)
            chosen = self._chosen_rows(question, len(rows))
            return identities[chosen], features[:, chosen]

        def write() -> bytes:
            if question.reply_kind == bodies.JSON and not question.explain:
                return _json(edition, reader.answer(identities, verdicts), {})
            prepared = Prepared(
                pa.Table.from_pylist(identities), [""], np.zeros(len(identities), int), features
            )
            return self._reply(edition, question, [prepared], [verdicts], {})

        identities, features = read() if is_trivial else await self._aside(read)
        verdicts = await self.judge(edition, features, len(identities))
        return write() if is_trivial and not question.explain else await self._aside(write)

    def _prepare(self, edition: Edition, question: Question, tally: Tally) -> list[Prepared]:
        assert question.kind
        parts = bodies.read_rows(
            question.file, question.body, question.kind, edition.model, self._limits, tally
        )
        question.body = b""
        chosen = self._chosen_rows(question, sum(len(part.table) for part in parts))
        if question.row:
            parts = [Rows.concatenate(parts)[chosen]]
        return [edition.model.prepare(part) for part in parts]

    def _chosen_rows(self, question: Question, count: int) -> slice:
        if question.row:
            if question.row > count:
                raise InputError(f"{question.file}: row {question.row} was asked for, of {count}")
            return slice(question.row - 1, question.row)
        if question.explain:
            bodies.check_rows(
                f"{question.file}, to be explained", count, self._limits.explained_rows
            )
        return slice(None)

    def _reply(
        self,
        edition: Edition,
        question: Question,
        prepared: list[Prepared],
        verdicts: list[Verdicts],
        notes: dict[str, Any],
    ) -> bytes:
        pairs = zip(prepared, verdicts, strict=True)
        tables = list(
            edition.model.settled(finish(edition.model, *pair, question.explain) for pair in pairs)
        )
        if question.reply_kind == bodies.JSON:
            return _json(edition, [row for table in tables for row in records(table)], notes)
        sink = io.BytesIO()
        if question.reply_kind == ARROW:
            table = (pa.concat_tables(tables) if tables else pa.table({})).replace_schema_metadata(
                {"version": edition.model.version}
            )
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
        else:
            write_stream(tables, sink, "csv", ["label"])
        return sink.getvalue()


def describe(edition: Edition) -> ServedModel:
    model = edition.model
    return ServedModel(
        name=edition.name,
        version=model.version,
        method=model.method,
        classes=model.classes,
        benign=benign_class(model),
        inputs=bodies.accepted_types(model),
        columns=[model.dialect.spelling(name) for name in model.columns]
        if isinstance(model, FlowModel)
        else [],
    )


def _json(edition: Edition, rows: list[dict[str, Any]], notes: dict[str, Any]) -> bytes:
    return orjson.dumps(
        {"model": edition.name, "version": edition.model.version, "rows": rows, **notes}
    )
