"""Rows that a workflow yields as it reads, and where they can go."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from flowsift.data.sources import SourceFile
from flowsift.errors import InputError
from flowsift.io.interrupts import STDIN
from flowsift.io.storage import Location, PathLike
from flowsift.io.writers import write_rows

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class RowStream:
    tables: Iterator[pa.Table]
    columns: Sequence[str]  # for when there are no rows
    summary: Callable[[], dict[str, Any]]  # once the tables are used up
    inputs: Sequence[SourceFile] = ()

    def write(self, output: PathLike | None) -> dict[str, Any]:
        self._check(output)
        return {"rows": write_rows(self.tables, output, self.columns)} | self.summary()

    def to_frame(self, output: PathLike | None) -> "pd.DataFrame":
        """All the rows, with the summary in `attrs`. They also go to `output`, if given."""
        tables: Iterable[pa.Table] = self.tables
        if output is not None:
            self._check(output)
            tables, written = itertools.tee(tables)
            write_rows(written, output, self.columns)
        tables = list(tables) or [pa.schema(dict.fromkeys(self.columns, pa.string())).empty_table()]
        frame = pa.concat_tables(tables, promote_options="default").to_pandas()
        frame.attrs = {"rows": len(frame)} | self.summary()
        return frame

    def _check(self, output: PathLike | None) -> None:
        if output not in (None, STDIN):
            inputs = (os.path.realpath(part.path) for file in self.inputs for part in file.parts)
            if os.path.realpath(Location.of(output).path) in inputs:
                raise InputError(f"{Location.of(output)}: the output is also an input")
