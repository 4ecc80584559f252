"""Predicts the rows of many small requests at once, and gives each request its own back."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from flowsift.models.base import Model
from flowsift.models.prediction import Prediction

Predict = Callable[
    [Any, int], Awaitable[Prediction]
]  # from a model's inputs and their count of rows
BATCH_ROWS = 2048


class Batcher:
    """Nobody waits for a batch to fill: it is whatever arrived while the last one ran."""

    def __init__(self, model: Model, predict: Predict) -> None:
        self._model, self._predict = model, predict
        self._waiting: list[tuple[Any, int, asyncio.Future[Prediction]]] = []
        self._runner: asyncio.Task[None] | None = None

    async def predict(self, inputs: Any, rows: int) -> Prediction:
        if rows >= BATCH_ROWS:
            return await self._predict(inputs, rows)
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((inputs, rows, answer))
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._run())
        return await answer

    async def _run(self) -> None:
        while self._waiting:
            batch, self._waiting = [entry for entry in self._waiting if not entry[2].done()], []
            if batch:
                await self._settle(batch)

    async def _settle(self, batch: list[tuple[Any, int, asyncio.Future[Prediction]]]) -> None:
        try:
            parts = [inputs for inputs, _, _ in batch]
            inputs = parts[0] if len(parts) == 1 else self._model.join(parts)
            prediction, start = await self._predict(inputs, sum(rows for _, rows, _ in batch)), 0
        except Exception as error:
            if len(batch) > 1:  # only the request at fault may fail
                for entry in batch:
                    await self._settle([entry])
            elif not batch[0][2].done():
                batch[0][2].set_exception(error)
            return
        for _, rows, answer in batch:
            if not answer.done():  # its client may have hung up
                answer.set_result(prediction[start : start + rows])
            start += rows
