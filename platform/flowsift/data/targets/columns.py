"""Gives each flow the features of its target, as they stood when the flow began."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from flowsift.capture.record import SECOND, TCP
from flowsift.capture.targets.features import window_features
from flowsift.capture.targets.watch import Watch
from flowsift.compute.arrow import factorize, to_arrow
from flowsift.config import DataConfig
from flowsift.data.flows.cells import whole_number
from flowsift.data.flows.features import TARGET_COLUMNS
from flowsift.data.rows import Rows, with_column
from flowsift.data.targets.replay import Replay, blocks, flows_of, has_endpoints

_AT_ONCE = 8192
_ROW_NUMBERS = ("id", "unnamed_0", "index")
_FEWEST = 20  # rows or pairs of them, from which a table can be judged


def with_target_columns(
    batches: Iterable[Rows], config: DataConfig, is_piped: bool = False
) -> Iterator[Rows]:
    """One file's rows. The values are missing where the table cannot give them."""
    if config.target_features == "never":
        yield from batches
        return
    replay, is_whole = Replay(), True if config.target_features == "always" else None
    for rows in blocks(batches, is_piped):
        if not has_endpoints(rows):
            yield rows
            continue
        values = np.full((len(TARGET_COLUMNS), len(rows.table)), np.nan, np.float32)
        flows = flows_of(rows[: 0 if is_whole is False else None])
        if is_whole is None and len(flows):
            is_capture = rows.one_way is not None
            has_hosts = (flows["src"] != flows["dst"]).any()  # which loopback has not
            is_whole = bool(has_hosts and (is_capture or not is_sample(rows.table, flows)))
        if is_whole and len(flows):
            _fill(values, *replay.packets(flows))
        table = rows.table
        for name, column in zip(TARGET_COLUMNS, values, strict=True):
            table = with_column(table, name, to_arrow(column))
        yield replace(rows, table=table)


def _fill(values: np.ndarray, packets: np.ndarray, opens: np.ndarray) -> None:
    watch = Watch()
    for start in range(0, len(packets), _AT_ONCE):
        part, rows = packets[start : start + _AT_ONCE], opens[start : start + _AT_ONCE]
        windows = watch.see(np.zeros(0, np.uint8), part, rows >= 0)[1]
        features = window_features(windows)
        values[:, rows[windows["packet"]]] = [features[name] for name in TARGET_COLUMNS.values()]


def is_sample(table: pa.Table, flows: np.ndarray) -> bool:
    """Whether rows seem to be missing from a table, which would understate every rate."""
    if len(flows) < _FEWEST:
        return True
    for name in set(_ROW_NUMBERS).intersection(table.column_names):
        written = [whole_number(str(text)) for text in factorize(table[name])[0]]
        numbers = [number for number in written if number is not None]
        if 2 * len(numbers) > len(table) and max(numbers) - min(numbers) > 8 * len(table):
            return True
    if np.median(abs(np.diff(flows["time"]))) > 240 * SECOND:  # shuffled: twice a flow's life
        return True
    # Real flows come in bursts, which sampling takes apart.
    if (np.diff(np.sort(flows["time"])) < SECOND / 2).mean() < 0.3:
        return True
    # A client gives its connections to one server ports that rise in small steps.
    tcp = flows[flows["protocol"] == TCP]
    tcp = tcp[np.lexsort((tcp["time"], tcp["dst"][:, 1], tcp["src"][:, 1]))]
    is_pair = (np.diff(tcp["src"][:, 1]) == 0) & (np.diff(tcp["dst"][:, 1]) == 0)
    steps = np.diff(tcp["src_port"].astype(np.int64))[is_pair]
    small = steps[(steps > 0) & (steps < 512)]
    return len(small) >= max(_FEWEST, len(steps) / 4) and bool(np.median(small) > 16)
