"""When each session or flow began."""

import itertools
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.compute.arrow import factorize, to_numpy
from flowsift.errors import InputError

_NAMES = ("Timestamp", "first_seen", "ts", "start", "start_time", "stime", "flow_start", "time")
_LAST_SECOND = 1e11  # larger numbers count ms, µs or ns


def start_times(table: pa.Table, origin: str) -> np.ndarray:
    """Seconds since 1970, in UTC unless a time has a zone. NaN for a dropped row without one."""
    name = next((name for name in _NAMES if name in table.column_names), None)
    if name is None or table[name].null_count:
        raise InputError(f"{origin}: these rows have no times")
    if table[name].type != pa.string():
        return to_numpy(table[name])
    written, index = factorize(table[name])
    times = _seconds(written, origin)[index]
    unread = np.isnan(times) & to_numpy(pc.equal(table["dropped"], ""))
    if unread.any():
        raise InputError(f"{origin}: a row's {name}, '{written[index[unread][0]]}', is not a time")
    return times


def seconds_of(cells: pa.Array, origin: str) -> np.ndarray:
    """Times as text, of which an empty one gives NaN."""
    with suppress(pa.ArrowInvalid):  # the usual case, without pandas
        if (seconds := to_numpy(cells.cast(pa.float64()))).max(initial=0) < _LAST_SECOND:
            return seconds
    written, index = factorize(cells)
    times = _seconds(written, origin)
    for cell in itertools.compress(written, np.isnan(times)):
        if cell:
            raise InputError(f"{origin}: '{cell[:60]}' is not a time")
    return times[index]


def _seconds(cells: list[str], origin: str) -> np.ndarray:
    import pandas as pd

    written = pd.Series(cells)
    numbers = pd.to_numeric(written, errors="coerce")
    if numbers.notna().mean() > 0.5:
        while _LAST_SECOND < numbers.median() < np.inf:
            numbers /= 1000
        return numbers.to_numpy(float)
    written = written.str.replace(
        r"^(\d{4})/(\d\d)/(\d\d) (?=[\d:.]+$)", r"\1-\2-\3 ", regex=True
    )  # Argus
    is_iso, is_year_first = (
        written.str.match(start).mean() >= 0.5 for start in (r"\d{4}-", r"\d{4}\D")
    )
    # CICFlowMeter writes the day first.
    times = pd.to_datetime(
        written,
        format="ISO8601" if is_iso else "mixed",
        dayfirst=not is_year_first,
        utc=True,
        errors="coerce",
    )
    hours = times.dropna().dt.hour
    if (
        not is_iso
        and not written.str.contains("(?i)[ap]m").any()
        and hours.between(1, 12).all()
        and hours.min() < 8 <= hours.max()
    ):
        raise InputError(f"{origin}: times such as '{written[0]}' do not say AM or PM")
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
