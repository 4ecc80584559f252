"""What an analyst wants to know after `classify`: how much of what, and who."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.compute.arrow import factorize, to_numpy
from flowsift.data.schemas import FlowSchema, SessionSchema

Vote = tuple[str, str]  # a host and a label
UNKNOWN = "(unknown)"  # in place of the label of an unknown row, which is only a guess
_SHOWN = 100
_HOSTS_KEPT = 200_000  # beyond twice this, the hosts with the fewest rows are forgotten


@dataclass
class Summary:
    benign: str | None = None  # if the model has such a class, the others are attacks
    rows: int = 0
    unknown: int = 0
    unlabelled: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    incidents: Counter[str] = field(default_factory=Counter)
    volumes: Counter[str] = field(default_factory=Counter)
    sources: Counter[Vote] = field(default_factory=Counter)
    targets: Counter[Vote] = field(default_factory=Counter)

    def add(self, verdicts: pa.Table) -> None:
        self.rows += len(verdicts)
        self.unknown += int(to_numpy(verdicts["unknown"]).sum())
        self.unlabelled.update(_totals(*factorize(verdicts["reason"])))
        if "incident" in verdicts.column_names:
            self.incidents.update(_totals(*factorize(verdicts["incident"])))
        labels, label_of = counted_labels(verdicts)
        self.counts.update(_totals(labels, label_of))
        for pair in (SessionSchema.volume_columns, FlowSchema.volume_columns):
            if set(pair) <= set(verdicts.column_names):
                sent: Any = np.sum(
                    [to_numpy(verdicts[name]) for name in pair], axis=0, dtype=np.float64
                )
                self.volumes.update(
                    _totals(labels, label_of, np.nan_to_num(sent, posinf=0, neginf=0))
                )
        for pairs, names in (
            (self.sources, ("src_ip", "Src IP")),
            (self.targets, ("dst_ip", "Dst IP")),
        ):
            for name in set(names).intersection(verdicts.column_names):
                hosts, host_of = factorize(verdicts[name])
                keys, counts = np.unique(
                    host_of.astype(np.int64) * len(labels) + label_of,
                    return_counts=True,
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
                if label != UNKNOWN
            },
            "unknown": self.unknown,
            "unjudged": dict(self.unlabelled),
            "hosts": _votes(self.sources),
        }
        if self.benign is not None:
            for name, pairs in (("attack_sources", self.sources), ("attack_targets", self.targets)):
                no_attacks = self.benign, UNKNOWN
                result[name] = _votes(
                    Counter({pair: n for pair, n in pairs.items() if pair[1] not in no_attacks})
                )
            result["incidents"] = dict(self.incidents.most_common())
        return result


def counted_labels(verdicts: pa.Table) -> tuple[list[str], np.ndarray]:
    """What each row counts as in a summary, as `factorize` gives it."""
    labels, label_of = factorize(verdicts["label"])
    return [*labels, UNKNOWN], np.where(to_numpy(verdicts["unknown"]), len(labels), label_of)


def _totals(
    names: list[str], index: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, int]:
    totals = zip(names, np.bincount(index, weights, len(names)), strict=True)
    return {name: int(total) for name, total in totals if name and (total or weights is not None)}


def _votes(votes: Counter[Vote]) -> list[dict[str, Any]]:
    """The busiest hosts, each with the label of most of its rows and the share flagged unknown."""
    totals: Counter[str] = Counter()
    for (host, _), count in votes.items():
        totals[host] += count
    tallies = {host: Counter[str]() for host, _ in totals.most_common(_SHOWN)}
    for (host, label), count in votes.items():
        if host in tallies:
            tallies[host][label] += count
    return [
        {
            "host": host,
            "label": label,
            "share": round(count / totals[host], 3),
            "rows": totals[host],
            "unknown": round(tally[UNKNOWN] / totals[host], 3),
        }
        for host, tally in tallies.items()
        for label, count in tally.most_common(1)
    ]
