"""What `/metrics` reports, in Prometheus's format."""

import asyncio
import collections
from dataclasses import dataclass
from typing import Any

import numpy as np
import prometheus_client
import pyarrow as pa
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from flowsift.compute.arrow import factorize
from flowsift.inference.summary import UNKNOWN, counted_labels
from flowsift.models.prediction import Prediction
from flowsift_serving.versions import ModelVersion, ServedModels

_BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_SEND_AFTER_S = 0.1  # a replica gathers events this long, so that no request waits for a hop


@dataclass(slots=True)
class Answered:
    model: str
    status: int
    seconds: float


@dataclass(slots=True)
class Labelled:
    model: str
    labels: dict[str, int]
    experts: dict[str, int]


class Counters:
    """A server's counts. There is one of these, however many replicas answer requests."""

    def __init__(self) -> None:
        prometheus_client.disable_created_metrics()
        self._registry = CollectorRegistry()

        def metric(kind: Any, name: str, meaning: str, *labels: str, **options: Any) -> Any:
            return kind(
                f"flowsift_{name}", meaning, ["model", *labels], registry=self._registry, **options
            )

        self._requests = metric(Counter, "requests", "Requests to classify", "status")
        self._seconds = metric(Histogram, "request_seconds", "Time to answer", buckets=_BOUNDS_S)
        self._rows = metric(Counter, "rows", "Rows judged, by label", "label")
        self._expert_rows = metric(Counter, "expert_rows", "Rows judged, by expert", "expert")
        self._unknown = metric(Counter, "unknown_rows", "Rows flagged unknown")
        self._share = metric(Gauge, "unknown_share", "Share of all rows flagged unknown")
        self._stale = metric(Gauge, "model_stale", "1 if a newer version was refused", "version")

    def add(self, *events: Answered | Labelled) -> None:
        for event in events:
            if isinstance(event, Answered):
                self._requests.labels(event.model, event.status).inc()
                self._seconds.labels(event.model).observe(event.seconds)
                continue
            for label, count in event.labels.items():
                self._rows.labels(event.model, label).inc(count)
            for expert, count in event.experts.items():
                self._expert_rows.labels(event.model, expert).inc(count)
            self._unknown.labels(event.model).inc(event.labels.get(UNKNOWN, 0))

    def text(self, versions: dict[str, str], refused: set[str]) -> bytes:
        rows, unknown = _totals(self._rows), _totals(self._unknown)
        self._stale.clear()
        for model, version in versions.items():
            self._unknown.labels(model)  # shown from zero on
            self._share.labels(model).set(unknown[model] / max(rows[model], 1))
            self._stale.labels(model, version).set(model in refused)
        return generate_latest(self._registry)


class Metrics:
    """One replica's way to the counters: its own, or a handle to those that replicas share."""

    def __init__(self, models: ServedModels, shared: Any = None) -> None:
        self._models = models
        self._shared = shared
        self._own = Counters()
        self._unsent: list[Answered | Labelled] = []

    def count_request(self, model: str, status: int, seconds: float) -> None:
        self._count(Answered(model, status, seconds))

    def count_prediction(self, served: ModelVersion, prediction: Prediction) -> None:
        """Of flows whose prediction is their final verdict."""
        names = [*served.model.classes, UNKNOWN]
        labels = _counts(names, np.where(prediction.unknown, len(names) - 1, prediction.labels))
        self._count(Labelled(served.name, labels, {}))

    def count_rows(self, served: ModelVersion, verdicts: pa.Table) -> None:
        has_experts = "expert" in verdicts.column_names
        experts = _counts(*factorize(verdicts["expert"])) if has_experts else {}
        self._count(Labelled(served.name, _counts(*counted_labels(verdicts)), experts))

    async def text(self) -> bytes:
        versions = {name: each.model.version for name, each in self._models.current.items()}
        refused = set(self._models.refused)
        if self._shared is None:
            # A process's figures would jump to and fro if replicas took turns to give them.
            process = generate_latest(prometheus_client.PROCESS_COLLECTOR)
            return self._own.text(versions, refused) + process
        await asyncio.sleep(3 * _SEND_AFTER_S)  # for what every replica has answered until now
        return await self._shared.text.remote(versions, refused)

    def _count(self, event: Answered | Labelled) -> None:
        if self._shared is None:
            self._own.add(event)
            return
        if not self._unsent:
            asyncio.get_running_loop().call_later(_SEND_AFTER_S, self._send)
        self._unsent.append(event)

    def _send(self) -> None:
        events, self._unsent = self._unsent, []
        self._shared.add.remote(*events)


def _counts(names: list[str], places: np.ndarray) -> dict[str, int]:
    counts = np.bincount(places).tolist()
    return {name: count for name, count in zip(names, counts, strict=False) if name and count}


def _totals(counter: Counter) -> dict[str, float]:
    """By model."""
    totals: dict[str, float] = collections.defaultdict(float)
    for family in counter.collect():
        for sample in family.samples:
            totals[sample.labels["model"]] += sample.value
    return totals
