"""Turns a table's cells into numbers, and names the faults that a row can have."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.compute.arrow import factorize, to_arrow, to_numpy
from flowsift.errors import InputError

SHORT_LINE = "line cut short"
LONG_LINE = "too many cells"
NOT_A_NUMBER = "text where a number belongs"
TOTAL = "a total, not a flow"
NO_NUMBERS = "no numbers and no label"
FAULTS = ("", SHORT_LINE, LONG_LINE, NOT_A_NUMBER, TOTAL, NO_NUMBERS)
MISSING = ("", "na", "n/a", "#n/a", "null", "none", "-", "?", "#div/0!", "#num!", "#value!")
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
LOOKS_NUMERIC = re.compile(
    r"(?i)[+\-\u2212]?(\d[\d.,'\s]*(e[+-]?\d+)?|[.,]\d+|inf|infinity|nan)|true|false"
)


def as_floats(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    column = column.cast(pa.float64(), safe=False)
    if column.null_count:
        column = pc.coalesce(column, to_arrow(np.full(len(column), np.nan)))
    with np.errstate(over="ignore"):
        return to_numpy(column).astype(np.float32)


def parse_numbers(
    file: str, heading: str, cells: pa.Array, faults: np.ndarray, decimal_comma: bool
) -> np.ndarray:
    """Cells as numbers. Missing values become NaN, and other text marks its row as faulty."""
    if decimal_comma:
        cells = pc.replace_substring(cells, ",", ".")
    is_number = pc.match_substring_regex(cells, _NUMBER)
    values, others = np.full(len(cells), np.nan, np.float32), np.flatnonzero(~to_numpy(is_number))
    values[to_numpy(is_number)] = as_floats(cells.filter(is_number))
    words, word_of = factorize(cells.filter(pc.invert(is_number)))
    words = [word.casefold() for word in words]
    for word in words:
        if LOOKS_NUMERIC.fullmatch(word) and word not in ("true", "false"):
            raise InputError(f"{file}: '{word}' in column '{heading}' is not a plain number")
    values[others] = np.array([{"true": 1, "false": 0}.get(word, np.nan) for word in words])[
        word_of
    ]
    junk = np.array([word not in (*MISSING, "true", "false") for word in words], bool)[word_of]
    if junk.all() and len(junk) == len(cells):
        raise InputError(f"{file}: column '{heading}' holds text ('{words[0][:40]}'), not numbers")
    faults[others[junk]] = FAULTS.index(NOT_A_NUMBER)
    return values


def whole_number(text: str | None) -> int | None:
    digits = (text or "").removesuffix(".0")
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 10 else None
