"""Incidents as rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flowsift.capture.record import SECOND
from flowsift.compute.arrow import texts, to_arrow
from flowsift.floods.incident import Incident
from flowsift.floods.rules import as_flowspec, as_nftables, as_tcpdump, target_text

COLUMNS = (
    *("target", "start", "end", "vector", "packets", "bytes", "peak_pps", "peak_bps", "sources"),
    *("filter", "flowspec", "nftables", "detected", "confidence", "file"),
)


def incident_table(incidents: Sequence[Incident]) -> pa.Table:
    """Times are seconds since 1970, as those of `sessions` are."""
    columns = {
        "target": texts([target_text(each.target) for each in incidents]),
        "vector": texts([each.vector for each in incidents]),
        "filter": texts(
            [as_tcpdump(each.target, each.rules, each.is_tagged) for each in incidents]
        ),
        "flowspec": texts([as_flowspec(each.target, each.rules) for each in incidents]),
        "nftables": texts([as_nftables(each.target, each.rules) for each in incidents]),
        "confidence": to_arrow(np.array([each.confidence for each in incidents], float)),
        "file": texts([each.file for each in incidents]),
    }
    for name in set(COLUMNS) - set(columns):
        values = np.array([getattr(each, name) for each in incidents], np.int64)
        is_time = name in ("start", "end", "detected")
        columns[name] = to_arrow(values // 1000 / (SECOND // 1000) if is_time else values)
    return pa.table({name: columns[name] for name in COLUMNS})
