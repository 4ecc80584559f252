"""What an analyst wants to know after `classify`: how much of what, and who."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.arrays import factorize, to_numpy

_SHOWN = 100
_HOSTS_KEPT = 200_000  # beyond twice this, the hosts with the fewest rows are forgotten


@dataclass
class Summary:
    benign: str | None = None  # if the model has such a class, the others are attacks
    rows: int = 0
    unknown: int = 0
    unjudged: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    volumes: Counter[str] = field(default_factory=Counter)
    sources: Counter[tuple[str, str]] = field(default_factory=Counter)  # by host and label
    targets: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, verdicts: pa.Table, volumes: np.ndarray | None) -> None:
        """`volumes` is each row's payload bytes, if known."""
        self.rows += len(verdicts)
        self.unknown += int(to_numpy(verdicts["unknown"]).sum())
        reasons, reason_of = factorize(verdicts["reason"])
        self.unjudged.update(
            {
                reason: count
                for reason, count in zip(reasons, np.bincount(reason_of).tolist(), strict=True)
                if reason
            }
        )
        labels, label_of = factorize(verdicts["label"])
        for counter, weights in ((self.counts, None), (self.volumes, volumes)):
            if counter is self.counts or volumes is not None:
                counter.update(
                    {
                        label: int(total)
                        for label, total in zip(labels, np.bincount(label_of, weights), strict=True)
                        if label
                    }
                )
        for pairs, names in (
            (self.sources, ("src_ip", "Src IP")),
            (self.targets, ("dst_ip", "Dst IP")),
        ):
            for name in set(names).intersection(verdicts.column_names):
                hosts, host_of = factorize(verdicts[name])
                keys, counts = np.unique(
                    host_of.astype(np.int64) * len(labels) + label_of, return_counts=True
                )
                for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
                    host, label = hosts[key // len(labels)], labels[key % len(labels)]
                    if host and label:
                        pairs[host, label] += count
            if len(pairs) > 2 * _HOSTS_KEPT:
                kept = dict(pairs.most_common(_HOSTS_KEPT))
                pairs.clear()
                pairs.update(kept)

    def result(self) -> dict[str, Any]:
        result: dict[str, Any] = {
            "rows": self.rows,
            "labels": {
                label: {"rows": rows, "bytes": self.volumes.get(label)}
                for label, rows in self.counts.most_common()
            },
            "unknown": self.unknown,
            "unjudged": dict(self.unjudged),
            "hosts": _votes(self.sources),
        }
        if self.benign is not None:
            for name, pairs in (("attack_sources", self.sources), ("attack_targets", self.targets)):
                result[name] = _votes(
                    Counter(
                        {pair: count for pair, count in pairs.items() if pair[1] != self.benign}
                    )
                )
        return result


def _votes(pairs: Counter[tuple[str, str]]) -> list[dict[str, Any]]:
    """The busiest hosts, each with the label of most of its rows."""
    totals: Counter[str] = Counter()
    winners: dict[str, tuple[str, int]] = {}
    for (host, label), count in pairs.most_common():
        totals[host] += count
        winners.setdefault(host, (label, count))
    return [
        {
            "host": host,
            "label": winners[host][0],
            "share": round(winners[host][1] / rows, 3),
            "rows": rows,
        }
        for host, rows in totals.most_common(_SHOWN)
    ]
