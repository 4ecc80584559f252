"""Reads and writes at a local path or any URI that pyarrow knows."""

import bz2
import gzip
import io
import lzma
import os
import sys
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import zstandard
from pyarrow import fs

from flowsift.errors import InputError

PathLike = str | os.PathLike[str]
STDIN = "-"
DECOMPRESSION_ERRORS = (gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstandard.ZstdError)
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
    b"\x28\xb5\x2f\xfd": lambda raw: io.BufferedReader(
        zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True)
    ),
}


@dataclass(frozen=True)
class Location:
    """A file or folder on some filesystem. `name` is how the user wrote it."""

    filesystem: fs.FileSystem
    path: str
    name: str

    @classmethod
    def of(cls, target: "PathLike | Location") -> "Location":
        if isinstance(target, Location):
            return target
        name = os.fspath(target)
        if "://" not in name:
            return cls(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(name)), name)
        try:
            filesystem, path = fs.FileSystem.from_uri(name)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{name}: {error}") from error
        # A URI may carry keys, which must not reach messages, rows or logs.
        scheme, _, rest = name.partition("?")[0].partition("://")
        host, slash, below = rest.partition("/")
        return cls(filesystem, path.rstrip("/"), f"{scheme}://{host.split('@')[-1]}{slash}{below}")

    def __str__(self) -> str:
        return self.name

    def __truediv__(self, child: str) -> "Location":
        return Location(self.filesystem, f"{self.path}/{child}", f"{self.name.rstrip('/')}/{child}")

    @property
    def base_name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.filesystem, os.path.dirname(self.path), os.path.dirname(self.name))

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def info(self) -> fs.FileInfo:
        with self._named_errors():
            return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def files(self) -> list[str]:
        """Every file at any depth below this folder, as sorted relative paths; none hidden."""
        with self._named_errors():
            found = self.filesystem.get_file_info(fs.FileSelector(self.path, recursive=True))
        below = (entry.path[len(self.path) :].lstrip("/") for entry in found if entry.is_file)
        return sorted(path for path in below if "/." not in f"/{path}")

    def open(self) -> io.BufferedReader:
        with self._named_errors():
            if self.is_local:  # pyarrow cannot open pipes
                return open(self.path, "rb")
            return io.BufferedReader(self.filesystem.open_input_file(self.path))

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    @contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        """A stream whose bytes appear under this name only if the block succeeds."""
        draft = self.parent / f".{self.base_name}.{uuid.uuid4().hex[:8]}.part"
        try:
            with self._named_errors():
                if self.is_local:
                    os.makedirs(self.parent.path, exist_ok=True)
                stream = self.filesystem.open_output_stream(draft.path, compression=None)
            with stream:
                yield stream
            with self._named_errors():
                self.filesystem.move(draft.path, self.path)
        finally:
            draft.remove()

    def write(self, content: bytes) -> None:
        with self.create() as stream:
            stream.write(content)

    def remove(self) -> None:
        with suppress(OSError):
            self.filesystem.delete_file(self.path)

    def remove_folder(self) -> None:
        with suppress(OSError):
            self.filesystem.delete_dir(self.path)

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise InputError(f"{self.name}: {cause}") from error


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
        yield STDIN, sys.stdin.buffer
        return
    location = Location.of(source)
    with location.open() as raw:
        yield location.name, raw


@contextmanager
def open_input(source: PathLike | Location) -> Iterator[Input]:
    """As `open_raw`, decompressed. Compression is recognised by content."""
    with open_raw(source) as (name, raw):
        yield Input.of_stream(name, raw)
