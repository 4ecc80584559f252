"""Which columns of a flow table a model reads, and their values."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from flowsift.compute.arrow import factorize, to_numpy
from flowsift.config import DataConfig
from flowsift.data.flows.categories import category_features, category_values, source_of
from flowsift.data.flows.cells import parse_numbers
from flowsift.data.flows.columns import RESERVED, is_measurement, name_for
from flowsift.data.flows.dialects import FEATURES, METERS, UNREPRODUCIBLE, Dialect
from flowsift.data.flows.identifiers import is_serial_number, is_time
from flowsift.data.flows.logs import CATEGORIES, log_format
from flowsift.errors import InputError, suggestion

# The features of a flow's target, by their columns. A model can do without them.
TARGET_COLUMNS = {
    f"at_target_{name}": name
    for name in (
        *("packets", "bytes", "flows", "sources", "held"),
        *("packets_growth", "flows_growth", "sources_growth"),
        *("new_sources", "answered", "completed", "waiting", "same_size", "reflected"),
    )
}


def own_columns(columns: Sequence[str]) -> list[str]:
    """Those that a flow has by itself."""
    return [name for name in columns if name not in TARGET_COLUMNS]


def needed_columns(columns: Sequence[str]) -> list[str]:
    """The columns that a table must hold for these features."""
    return list(dict.fromkeys(map(source_of, own_columns(columns))))


def choose_columns(
    table: pa.Table, dialect: Dialect, config: DataConfig
) -> tuple[list[str], dict[str, str]]:
    """The columns to train on, in a fixed order, and why not the rest."""
    file, schema = table["file"][0], table.schema
    include, exclude = (
        [name_for(name) for name in names] for names in (config.include, config.exclude)
    )
    for name in (*include, *exclude):
        if name not in schema.names:
            raise InputError(f"{file}: no column '{name}'. {suggestion(name, schema.names)}")
    is_strict = config.columns == "reproducible" and dialect.meter != "other"
    unreproducible = UNREPRODUCIBLE.get(dialect.meter, set())
    chosen, left_out, log = [], {}, log_format(schema.names)
    categories = _categories(schema.names, include)
    for name in [
        *(name for name in FEATURES if name in schema.names),
        *sorted(set(schema.names) - {*FEATURES, *RESERVED}),
    ]:
        if name in exclude:
            left_out[name] = "named in data.exclude"
        elif schema.field(name).type == pa.null():
            if name in include:
                raise InputError(f"{file}: column '{name}' holds lists or objects, not numbers")
            left_out[name] = "holds lists or objects"
        elif name in (*include, *categories) or name in TARGET_COLUMNS:
            chosen.append(name)
        elif log and re.match(log.unused, name):
            left_out[name] = "describes the network, not the flow"
        elif schema.field(name).type != pa.float32():
            left_out[name] = "text, an identifier, or derived from the label"
        elif is_strict and (name in unreproducible or name not in dialect.spellings):
            left_out[name] = "cannot be computed again from packets"
        else:
            chosen.append(name)
    _require_some(file, chosen, left_out)
    return chosen, left_out


def _categories(columns: Sequence[str], include: Collection[str]) -> set[str]:
    """A log's columns of states and flags. Its own column of protocols stands for ours."""
    if not (log := log_format(columns)):
        return set()
    found = {name for name in CATEGORIES.keys() & columns if not re.match(log.unused, name)}
    return found - {*include} - ({"Protocol"} if found & {"proto", "pr"} else set())


def without_identifiers(
    table: pa.Table, columns: list[str], left_out: dict[str, str], config: DataConfig
) -> tuple[list[str], dict[str, str]]:
    """`choose_columns`'s answer, less times and ids, and with a feature for each category."""
    included = set(map(name_for, config.include))
    left_out = dict(left_out)
    for name in TARGET_COLUMNS.keys() & columns:
        if np.isnan(feature_matrix(table, [name])).mean() > 0.1:
            left_out[name] = "needs whole tables, not samples, with addresses and times in seconds"
    categories = _categories(table.column_names, included)
    own = [name for name in own_columns(columns) if name not in categories]
    if doubtful := [name for name in own if name not in included and not is_measurement(name)]:
        file_of = factorize(table["file"])[1]
        for name in doubtful:
            values = feature_matrix(table, [name])[0]
            if is_time(values):
                left_out[name] = "its values are times"
            elif is_serial_number(values, file_of):
                left_out[name] = "its values number the rows, as an id or a clock does"
    chosen = []
    for name in (name for name in columns if name not in left_out):
        chosen += (features := category_features(table, name) if name in categories else [name])
        if not features:
            left_out[name] = "none of its values parts the rows"
    _require_some(table["file"][0], chosen, left_out)
    return chosen, left_out


def _require_some(file: str, chosen: list[str], left_out: dict[str, str]) -> None:
    if not own_columns(chosen):
        reasons = "; ".join(f"{name}: {why}" for name, why in list(left_out.items())[:12])
        raise InputError(
            f"{file}: the table has no numeric columns to learn from ({reasons or 'only labels'})"
        )


def check_columns(
    file: str,
    given: Dialect,
    present: set[str],
    dialect: Dialect,
    columns: list[str],
    config: DataConfig,
    owner: str,
) -> None:
    """Refuse a table whose columns do not mean what `owner`'s do."""
    if (
        given.meter != dialect.meter
        and "other" not in (given.meter, dialect.meter)
        and not config.allow_other_meter
    ):
        raise InputError(
            f"{file}: this table is from {METERS[given.meter]}, but {owner} is from "
            f"{METERS[dialect.meter]}. Their flows and columns differ in meaning. "
            "Set data.allow_other_meter=true to go on regardless."
        )
    spelling = (dialect if given.meter == "other" else given).spelling
    if missing := [
        f"'{spelling(name)}'" for name in needed_columns(columns) if name not in present
    ]:
        more = f" and {len(missing) - 8} more" if len(missing) > 8 else ""
        raise InputError(
            f"{file}: missing columns that {owner} uses: {', '.join(missing[:8])}{more}"
        )


def feature_matrix(table: pa.Table, columns: Sequence[str]) -> np.ndarray:
    """Features × rows."""
    matrix = np.empty((len(columns), len(table)), np.float32)
    categories = category_values(table, columns)
    for values, name in zip(matrix, columns, strict=True):
        if name in categories:
            values[:] = categories[name]
            continue
        if name in TARGET_COLUMNS and name not in table.column_names:
            values[:] = np.nan
            continue
        column = table[name]
        if column.null_count and name in TARGET_COLUMNS:  # joined with a table that lacks it
            column = column.fill_null(np.nan)
        if column.type == pa.float32():
            values[:] = to_numpy(column)
        else:
            values[:] = parse_numbers(
                str(table["file"][0]), name, column, np.zeros(len(table)), decimal_comma=False
            )
    return matrix
