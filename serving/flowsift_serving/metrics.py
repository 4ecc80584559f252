"""What `/metrics` reports, in Prometheus's format."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from flowsift.model import SessionModel, Verdicts
from flowsift_serving.shelf import Edition, Shelf

_BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """Plain counters, touched only by the event loop, and so without the library's locks."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._requests: Counter[tuple[str, str]] = Counter()
        self._latencies: dict[str, list[int]] = defaultdict(lambda: [0] * (len(_BOUNDS_S) + 1))
        self._seconds: dict[str, float] = defaultdict(float)
        self._labels: Counter[tuple[str, str]] = Counter()
        self._experts: Counter[tuple[str, str]] = Counter()
        self._unknown: Counter[str] = Counter()
        self._registry = CollectorRegistry()
        self._registry.register(self)  # type: ignore[arg-type]
        ProcessCollector(registry=self._registry)

    def count_request(self, model: str, status: int, seconds: float) -> None:
        self._requests[model, str(status)] += 1
        self._latencies[model][bisect_left(_BOUNDS_S, seconds)] += 1
        self._seconds[model] += seconds

    def count_rows(self, edition: Edition, verdicts: Verdicts) -> None:
        model = edition.model
        tallies = [(self._labels, model.classes, verdicts.labels)]
        if isinstance(model, SessionModel):
            tallies.append(
                (self._experts, [route.name for route in model.ensemble.routes], verdicts.expert)
            )
        for counter, names, places in tallies:
            for name, count in zip(names, np.bincount(places + 1).tolist()[1:], strict=False):
                if count:
                    counter[edition.name, name] += count
        self._unknown[edition.name] += int(np.count_nonzero(verdicts.unknown))

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        for name, meaning, second, counter in (
            ("requests", "Requests to classify", "status", self._requests),
            ("rows", "Rows judged, by label", "label", self._labels),
            ("expert_rows", "Rows judged, by expert", "expert", self._experts),
        ):
            family = CounterMetricFamily(f"flowsift_{name}", meaning, labels=["model", second])
            for labels, count in counter.items():
                family.add_metric(labels, count)
            yield family
        latency = HistogramMetricFamily(
            "flowsift_request_seconds", "Time to answer", labels=["model"]
        )
        for model, counts in self._latencies.items():
            latency.add_metric(
                [model],
                list(zip([*map(str, _BOUNDS_S), "+Inf"], accumulate(counts), strict=True)),
                self._seconds[model],
            )
        unknown = CounterMetricFamily(
            "flowsift_unknown_rows", "Rows flagged unknown", labels=["model"]
        )
        share = GaugeMetricFamily(
            "flowsift_unknown_share", "Share of all rows flagged unknown", labels=["model"]
        )
        stale = GaugeMetricFamily(
            "flowsift_model_stale", "1 if a newer version was refused", labels=["model", "version"]
        )
        for name, edition in self._shelf.editions.items():
            unknown.add_metric([name], self._unknown[name])
            share.add_metric(
                [name],
                self._unknown[name]
                / max(sum(count for (model, _), count in self._labels.items() if model == name), 1),
            )
            stale.add_metric([name, edition.model.version], name in self._shelf.refused)
        yield from (latency, unknown, share, stale)
