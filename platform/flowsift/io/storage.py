"""Reads and writes at a local path or any URI that pyarrow knows."""

import io
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO

import pyarrow as pa
from pyarrow import fs

from flowsift.errors import InputError, check_uri, file_errors_named, redact
from flowsift.io.interrupts import is_stream

PathLike = str | os.PathLike[str]
_BYTES_A_REQUEST = 1 << 20
_LARGEST_MOVE = 5 << 30  # S3 moves by copying, and copies no more in one request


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
            return cls(
                fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(name)), redact(name)
            )
        check_uri(name)
        try:
            filesystem, path = fs.FileSystem.from_uri(name)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{name}: {error}") from None  # the cause quotes the URI whole
        return cls(filesystem, path.rstrip("/"), redact(name))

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

    @property
    def is_stream(self) -> bool:
        """A pipe, a device or an open descriptor, none of which may be replaced."""
        is_descriptor = self.path.startswith(("/dev/fd/", "/dev/std", "/proc/self/fd/"))
        return self.is_local and (is_descriptor or is_stream(self.path))

    def info(self) -> fs.FileInfo:
        with file_errors_named(self):
            return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def files(self) -> list[str]:
        """Every file at any depth below this folder, as sorted relative paths; none hidden."""
        with file_errors_named(self):
            found = self.filesystem.get_file_info(fs.FileSelector(self.path, recursive=True))
        below = (entry.path[len(self.path) :].lstrip("/") for entry in found if entry.is_file)
        return sorted(path for path in below if "/." not in f"/{path}")

    def open(self) -> io.BufferedReader:
        with file_errors_named(self):
            if self.is_local:  # pyarrow cannot open pipes
                return open(self.path, "rb")
            return io.BufferedReader(self.filesystem.open_input_file(self.path), _BYTES_A_REQUEST)

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    @contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        """A stream whose bytes appear under this name only if the block succeeds.

        A link's target is what gets replaced, and a pipe or a device is written directly.
        """
        if self.is_stream:
            with file_errors_named(self), open(self.path, "ab") as stream:
                yield stream
            return
        target = replace(self, path=os.path.realpath(self.path)) if self.is_local else self
        draft = target.parent / f".{target.base_name}.{uuid.uuid4().hex[:8]}.part"
        try:
            with file_errors_named(self):
                if self.is_local:
                    os.makedirs(target.parent.path, exist_ok=True)
                with self.filesystem.open_output_stream(draft.path, compression=None) as stream:
                    yield stream
                draft._move_to(target)
        finally:
            draft.remove()

    def _move_to(self, target: "Location") -> None:
        if self.is_local or self.info().size < _LARGEST_MOVE:
            self.filesystem.move(self.path, target.path)
            return
        # Seen as another filesystem, it is uploaded again in parts.
        source = fs.SubTreeFileSystem(self.parent.path, self.filesystem)
        fs.copy_files(
            self.base_name, target.path, source, self.filesystem, chunk_size=16 * _BYTES_A_REQUEST
        )

    def write(self, content: bytes) -> None:
        with self.create() as stream:
            stream.write(content)

    def remove(self) -> None:
        with suppress(OSError):
            self.filesystem.delete_file(self.path)

    def remove_folder(self) -> None:
        with suppress(OSError):
            self.filesystem.delete_dir(self.path)
