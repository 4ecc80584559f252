"""Opens files, pipes and standard input as streams of decompressed bytes."""

import bz2
import gzip
import io
import lzma
import os
import select
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import zstandard

from flowsift.errors import InputError, file_errors_named
from flowsift.io.interrupts import STDIN, interruptible
from flowsift.io.storage import Location, PathLike

DECOMPRESSION_ERRORS = (gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstandard.ZstdError)
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
    b"\x28\xb5\x2f\xfd": lambda raw: io.BufferedReader(
        zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True)
    ),
}


@dataclass
class Input:
    """An open stream of decompressed bytes."""

    name: str
    stream: Any
    is_compressed: bool = False
    piped: bool = False  # bytes arrive over time, and `select` can wait for them
    drained: bool = False  # the bytes that `head` looked at have been read

    @classmethod
    def of_stream(cls, name: str, raw: Any) -> "Input":
        head = raw.peek(8)
        for magic, decompress in _DECOMPRESSORS.items():
            if head.startswith(magic):
                return cls(name, decompress(raw), is_compressed=True)
        return cls(name, raw, piped=not raw.seekable())

    @classmethod
    def of_bytes(cls, name: str, content: bytes) -> "Input":
        return cls.of_stream(name, io.BufferedReader(io.BytesIO(content)))

    @classmethod
    def plain(cls, name: str, content: bytes) -> "Input":
        """These bytes as they are, compressed or not."""
        return cls(name, io.BufferedReader(io.BytesIO(content)))

    def head(self) -> bytes:
        """The first bytes, left unread."""
        try:
            return bytes(self.stream.peek(16))
        except (EOFError, OSError, *DECOMPRESSION_ERRORS) as error:
            raise InputError(f"{self.name}: cannot be decompressed: {error}") from error


@contextmanager
def open_raw(source: PathLike | Location) -> Iterator[tuple[str, IO[bytes]]]:
    """The name and the bytes of a file, or of standard input for "-"."""
    if str(source) == STDIN:
        with interruptible(0):
            yield STDIN, sys.stdin.buffer
        return
    location = Location.of(source)
    if not location.is_stream:
        with location.open() as raw:
            yield location.name, raw
        return
    # A named pipe's writer is awaited by `select`, not by `open`, so an interrupt can end the wait.
    with file_errors_named(location):
        descriptor = os.open(location.path, os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    with open(descriptor, "rb") as raw, interruptible(descriptor):
        select.select([raw], [], [])
        yield location.name, raw


@contextmanager
def open_input(source: PathLike | Location) -> Iterator[Input]:
    """As `open_raw`, decompressed. Compression is recognised by content."""
    with open_raw(source) as (name, raw):
        yield Input.of_stream(name, raw)
