"""Finds the header in delimited text as people save it, and reads the rows below in blocks."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from flowsift.errors import InputError, LimitError
from flowsift.storage import DECOMPRESSION_ERRORS, Input

BLOCK_CHARACTERS = 4 << 20  # also the limit on one line
_DELIMITERS = ",;\t|"
_SEARCHED_LINES = 30


@dataclass
class Delimited:
    name: str
    header: list[str]
    delimiter: str
    blocks: Iterator[str]  # whole lines, starting below the header

    def cells(self, block: str) -> Iterator[list[str]]:
        """A block's rows, without empty ones and repeats of the header."""
        header = [name.casefold() for name in self.header]
        try:
            for row in csv.reader(
                io.StringIO(block), delimiter=self.delimiter, skipinitialspace=True
            ):
                cells = [cell.strip() for cell in row]
                first = cells[0].lstrip("\ufeff").casefold() if cells else ""
                repeated = (
                    first == header[0] and [cell.casefold() for cell in cells[1:]] == header[1:]
                )
                if any(cells) and not repeated:
                    yield cells
        except csv.Error as error:
            raise InputError(f"{self.name}: {error}") from error


def read_delimited(source: Input) -> Delimited:
    blocks = _blocks(source)
    first = next(blocks, "")
    if "\0" in first[:4096]:
        raise InputError(f"{source.name}: not a capture, Parquet or UTF-8 text")
    lines = first.split("\n", _SEARCHED_LINES)
    filled = [
        number for number, line in enumerate(lines[:_SEARCHED_LINES]) if re.search(r"\w", line)
    ]
    if not filled:
        raise InputError(f"{source.name}: the file is empty")
    try:
        parsed = {
            (number, delimiter): next(
                csv.reader([lines[number]], delimiter=delimiter, skipinitialspace=True)
            )
            for number in filled
            for delimiter in _DELIMITERS
        }
    except csv.Error as error:
        raise InputError(f"{source.name}: not a table: {error}") from error
    # Titles and notes have few cells and data rows few words, so the header is the first line
    # that has about as many words in separate cells as any.
    words = {key: sum(map(_is_word, cells)) for key, cells in parsed.items()}
    most = max(words.values())
    number = next(number for (number, _), count in words.items() if count >= 0.75 * most)
    delimiter = max(_DELIMITERS, key=lambda each: words[number, each])
    header = [name.strip() for name in parsed[number, delimiter]]
    if (
        sum(map(_is_word, header)) < 2
        or sum(bool(name) and not _is_word(name) for name in header) > len(header) / 2
    ):
        raise InputError(
            f"{source.name}: neither a capture nor a table with a header row of column names"
        )

    def below() -> Iterator[str]:
        yield "\n".join(lines[number + 1 :])
        yield from blocks

    return Delimited(source.name, header, delimiter, below())


def _is_word(cell: str) -> bool:
    return re.search(r"[^\W\deE]", cell) is not None


def _blocks(source: Input) -> Iterator[str]:
    text, rest = io.TextIOWrapper(source.stream, "utf-8-sig", errors="replace"), ""
    try:
        while piece := text.read(BLOCK_CHARACTERS):
            block = rest + piece
            end = block.rfind("\n") + 1
            if '"' in block and block.count('"', 0, end) % 2:  # a quoted cell goes on below
                end = block.rfind("\n", 0, block.rfind('"', 0, end)) + 1 or end
            if len(block) - end >= BLOCK_CHARACTERS:
                raise LimitError(
                    f"{source.name}: a line is longer than {BLOCK_CHARACTERS >> 20} MiB"
                )
            if len(piece) < BLOCK_CHARACTERS:
                end = len(block)
            rest = block[end:]
            yield block[:end]
    except (EOFError, OSError, *DECOMPRESSION_ERRORS) as error:
        raise InputError(f"{source.name}: cannot be read: {error}") from error
    finally:
        if not source.stream.closed:
            text.detach()
    if rest:
        yield rest
