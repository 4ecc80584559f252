"""Finds the header in delimited text as people save it, and reads the rows below in blocks."""

import csv
import io
import itertools
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from flowsift.data.flows.dialects import squash
from flowsift.errors import InputError, LimitError
from flowsift.io.inputs import DECOMPRESSION_ERRORS, Input

BLOCK_CHARACTERS = 4 << 20  # also the limit on one line
_DELIMITERS = ",;\t|"
_SEARCHED_LINES = 30
_BARRED_LIST = re.compile(r"\[[\d|:.T-]+\]")  # as ipfixprobe writes them
_NFCAPD_MAGIC = b"\x0c\xa5"
_NFDUMP_SUMMARY = "Summary\nflows,bytes,packets,"  # below its rows


@dataclass
class Delimited:
    name: str
    header: list[str]
    delimiter: str
    blocks: Iterator[str]  # whole lines, starting below the header
    line: int = 0  # the lines above the latest block
    is_numeric: list[bool] | None = None  # of each column, if the file says

    def cells(self, block: str) -> Iterator[list[str]]:
        """The latest block's rows, without empty ones and repeats of the header."""
        header = list(filter(None, map(squash, self.header)))
        reader = csv.reader(io.StringIO(block), delimiter=self.delimiter, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if not any(cells):
                    continue
                if all(_is_word(cell) or not cell or cell in self.header for cell in cells):
                    names = list(filter(None, map(squash, cells)))
                    if names == header and bool(squash(cells[0])) == bool(self.header[0]):
                        continue
                    shared = set(names).intersection(header)
                    if len(shared) > 1 or (shared and len(names) > 2):
                        raise InputError(
                            f"{self.name}: line {self.line + reader.line_num} is a second header,"
                            " with other columns or another order. Give each table its own file."
                        )
                yield cells
        except csv.Error as error:
            raise InputError(f"{self.name}: {error}") from error


def read_delimited(source: Input) -> Delimited:
    if source.head().startswith(_NFCAPD_MAGIC):
        raise InputError(
            f"{source.name}: this is nfcapd's binary format. Convert it with:"
            f" nfdump -r {shlex.quote(source.name)} -o json > flows.json"
        )
    blocks = text_blocks(source)
    first = next(blocks, "")
    if first.startswith(("#separator", "#fields")):
        return _zeek(source.name, first, blocks)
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
                csv.reader(
                    [_BARRED_LIST.sub("0", lines[number])],
                    delimiter=delimiter,
                    skipinitialspace=True,
                )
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
            f"{source.name}: neither a capture nor a UTF-8 table with a header row of column names"
        )
    if any("\ufffd" in name and not squash(name) for name in header):
        raise InputError(f"{source.name}: the header is not UTF-8 text. Save the file as UTF-8.")
    for above in filled[: filled.index(number)]:
        if _is_row(parsed[above, delimiter], header):
            raise InputError(
                f"{source.name}: the header is on line {number + 1}, but line {above + 1} above it"
                " is a row. Move the header to the top."
            )

    def below() -> Iterator[str]:
        for block in itertools.chain(["\n".join(lines[number + 1 :])], blocks):
            yield block.partition(_NFDUMP_SUMMARY)[0]
            text.line += block.count("\n")

    text = Delimited(source.name, header, delimiter, below(), number + 1)
    return text


def _zeek(file: str, first: str, rest: Iterator[str]) -> Delimited:
    """Lines that start with # describe the log. IoT-23 parts its labels by three spaces."""
    described = {
        key: re.split(r"\t| {3}", cells.rstrip())
        for key, cells in reversed(re.findall(r"(?m)^#(fields|types)\t(.*)", first[:65536]))
    }
    header, types = described.get("fields", []), described.get("types", [])
    if "conn_state" not in header:
        raise InputError(f"{file}: of Zeek's logs, only conn.log holds flows")
    has_spaces = re.search(r"(?m)^#fields.* {3}", first[:65536])

    def blanked(line: re.Match[str]) -> str:
        if line[0].startswith("\n#fields") and line[0].split()[1:] != header:
            raise InputError(f"{file}: its columns change part way. Give each log its own file.")
        return "\n"

    def below() -> Iterator[str]:
        for block in itertools.chain([first], rest):
            block = re.sub(r"\n#.*", blanked, f"\n{block}")[1:] if "#" in block else block
            yield block.replace("   ", "\t") if has_spaces else block
            text.line += block.count("\n")

    is_numeric = [kind in ("count", "int", "double", "interval") for kind in types]
    text = Delimited(
        file, header, "\t", below(), 0, is_numeric if len(types) == len(header) else None
    )
    return text


def _is_row(cells: list[str], header: list[str]) -> bool:
    """Unlike a title, a row fills most columns, and some with numbers."""
    filled = [cell for cell in cells if cell.strip()]
    return (
        len(filled) >= 0.75 * sum(map(bool, header))
        and not all(map(_is_word, filled))
        and not filled[0].startswith("#")
    )


def _is_word(cell: str) -> bool:
    return re.search(r"[^\W\deE]", cell) is not None


def text_blocks(source: Input) -> Iterator[str]:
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
