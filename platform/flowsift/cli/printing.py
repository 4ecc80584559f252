"""Shows results: as JSON for programs, or as short text for people."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from flowsift.errors import file_errors_named, redact
from flowsift.io.interrupts import until_interrupted

if TYPE_CHECKING:
    from flowsift.workflows.row_stream import RowStream

Result = Mapping[str, Any]
Describe = Callable[[Result], Iterable[str]]


def printable(text: str) -> str:
    """Names come from files and packets, and must not steer the terminal."""
    return "".join(
        character if character.isprintable() else repr(character)[1:-1] for character in text
    )


def show(result: Result, as_json: bool, describe: Describe, *, aside: bool = False) -> None:
    text = json.dumps(result) if as_json else "\n".join(map(printable, describe(result)))
    with file_errors_named("standard output"):
        print(text, file=sys.stderr if aside else sys.stdout, flush=True)


def show_rows(stream: "RowStream", output: str | None, as_json: bool, describe: Describe) -> None:
    """Standard output holds the rows if no file does; with `--json`, under `records`."""
    from flowsift.io.writers import is_stdout, records

    stream.tables = until_interrupted(stream.tables)
    on_stdout = is_stdout(output)
    if as_json and on_stdout:
        rows = [row for table in stream.tables for row in records(table)]
        show({"rows": len(rows), **stream.summary(), "records": rows}, True, describe)
    else:
        show(stream.write(output) | {"output": redact(output)}, as_json, describe, aside=on_stdout)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return ["", *map("  ".join, aligned), ""]


def counts(title: str, counted: Mapping[str, int]) -> list[str]:
    listed = ", ".join(f"{name} {count:,}" for name, count in counted.items())
    return [f"{title}: {listed}"] if counted else []


def scores(rows: Mapping[str, Result]) -> list[str]:
    cells = [
        (name, f"{row['accuracy']:.2%}", f"{row['macro_f1']:.3f}", f"{row['us_per_row']:,.2f}")
        for name, row in rows.items()
        if row and row["accuracy"] is not None
    ]
    return table(("Model", "Accuracy", "Macro F1", "µs a row"), cells) if cells else []


def report(result: Result) -> list[str]:
    """Where the report is, and the steps that failed."""
    return [f"Report: {result['report'] or 'none'}", *result["failures"]]


def packets(result: Result) -> list[str]:
    return [
        f"{result['rows']:,} rows from {result['packets']:,} packets",
        *counts("Packets not used", result["skipped_packets"]),
    ]
