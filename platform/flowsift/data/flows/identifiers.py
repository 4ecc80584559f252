"""Tells times and ids from measurements by their values."""

import numpy as np

# What each kind of clock shows in 1995 and in 2040.
_CLOCKS = (
    *((7.9e8 * unit, 2.2e9 * unit) for unit in (1, 1e3, 1e6, 1e9)),  # since 1970, in s to ns
    *((1995e4 * unit, 2040e4 * unit) for unit in (1, 1e4, 1e6)),  # as in 20170731, and with a time
)
_SPREADSHEET_DAYS = (34_700, 51_100)
_RECORDING_SHARE = 1 / 9  # of those years, which is five
_FEWEST_RISING = 100
_EXACT_BELOW = 1 << 24  # whole numbers in float32


def is_time(values: np.ndarray) -> bool:
    """Whether the values are dates within a few years of each other. Zero stands for none."""
    values = values[np.isfinite(values)]
    times = values[values != 0]
    if 2 * len(times) <= len(values):
        return False
    first, last = float(times.min()), float(times.max())
    clocks = (*_CLOCKS, _SPREADSHEET_DAYS) if (times != np.floor(times)).any() else _CLOCKS
    return any(
        low <= first < last <= high and last - first <= _RECORDING_SHARE * (high - low)
        for low, high in clocks
    )


def is_serial_number(values: np.ndarray, file_of: np.ndarray) -> bool:
    """Whether the values count rows or only ever rise. Each file's rows lie together."""
    files = np.split(values, np.flatnonzero(np.diff(file_of)) + 1)
    numbered = sum(len(part) for part in files if _numbers_rows(part[np.isfinite(part)]))
    return 2 * numbered > len(values)


def _numbers_rows(values: np.ndarray) -> bool:
    count = len(values)
    if count < 2:
        return False
    steps = np.diff(values.astype(np.float64))
    if count >= _FEWEST_RISING and steps.min() >= 0 and (steps > 0).mean() > 0.95:
        return True
    if (values != np.floor(values)).any():
        return False
    span = float(values.max()) - float(values.min())
    if values.min() >= _EXACT_BELOW:
        return 0 < span <= 2 * count
    # Measurements within so narrow a span would repeat by chance, as birthdays do.
    by_chance = count * count / (2 * (span + 1))
    repeats = count - len(np.unique(values))
    return repeats <= count / 100 and by_chance >= 10 + 20 * repeats
