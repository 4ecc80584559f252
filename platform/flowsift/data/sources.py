"""Finds the files that a SOURCE names, and the labels that their folders give them."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import takewhile
from operator import truediv
from typing import Literal

from pyarrow import fs

from flowsift.capture.containers import is_capture
from flowsift.capture.rotation import recordings
from flowsift.data.flows.logs import is_log
from flowsift.errors import InputError
from flowsift.io.inputs import open_input
from flowsift.io.interrupts import STDIN
from flowsift.io.manifests import FORMAT_VERSIONS, manifest_of
from flowsift.io.storage import Location, PathLike

Kind = Literal["capture", "table", "idx", "dataset"]
Sources = PathLike | Sequence[PathLike]
_COMPRESSED = r"(\.(gz|xz|bz2|zst|zstd))?$"
_CAPTURE_NAME = re.compile(rf"(?i)\.(pcap|pcapng|cap|snoop){_COMPRESSED}")
_TABLE_NAME = re.compile(rf"(?i)\.(csv|tsv|parquet|pq|binetflow){_COMPRESSED}")
_SHARD_NAME = re.compile(r"shards/[0-9a-f]{20}-\d+\.parquet")
IDX_IMAGES = re.compile(r"-images-idx3-ubyte(\.gz)?$")
IDX_LABELS = re.compile(r"-labels-idx1-ubyte(\.gz)?$")
IDX_CLASS_NAMES = "classes.txt"
CLASSES_FOR_EACH_EMPTY_ONE = 20
_PREFERRED: tuple[Kind, ...] = ("capture", "idx", "table")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceFile:
    location: Location
    kind: Kind | None  # None for a stream, which can be read only once
    label: str = ""  # from its folder
    later_parts: tuple[Location, ...] = ()  # the files that carry on a rotated capture

    @property
    def parts(self) -> tuple[Location, ...]:
        return self.location, *self.later_parts


def find_files(sources: Sources) -> list[SourceFile]:
    """The files of all sources, each once, in a fixed order. A rotated capture counts as one."""
    return _find(sources, check_classes=False)


def find_labelled_files(sources: Sources, *, has_rules: bool = False) -> list[SourceFile]:
    """The files to learn from. Unless rules label them, each class's folder must hold a capture."""
    return _find(sources, check_classes=not has_rules)


def _find(sources: Sources, *, check_classes: bool) -> list[SourceFile]:
    names = _listed(sources)
    if not names:
        raise InputError("no input was given")
    found: dict[str, SourceFile] = {}
    for location in map(Location.of, names):
        for file in (
            _in_folder(location, check_classes)
            if location.name != STDIN and location.is_folder()
            else [_named(location)]
        ):
            found.setdefault(file.location.path, file)
    return _with_rotations_joined(list(found.values()))


def describe(sources: Sources) -> str:
    """The sources in a few words, for a message."""
    names = [Location.of(name).name for name in _listed(sources)]
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _with_rotations_joined(files: list[SourceFile]) -> list[SourceFile]:
    neighbours: dict[tuple[str, str], list[SourceFile]] = {}
    for file in files:
        if file.kind == "capture":
            # Within a class, a recorder may start a new folder for each day or hour.
            folder = re.sub(r"\d+", "", file.location.parent.path)
            neighbours.setdefault((file.label, folder), []).append(file)
    joined = {file.location.path: file for file in files}
    for near in neighbours.values():
        for first, *later in recordings([file.location for file in near]):
            parts = tuple(joined.pop(near[place].location.path).location for place in later)
            joined[near[first].location.path] = replace(near[first], later_parts=parts)
    return list(joined.values())


def _listed(sources: Sources) -> list[PathLike]:
    return [sources] if isinstance(sources, str | os.PathLike) else list(sources)


def _named(location: Location) -> SourceFile:
    if location.name == STDIN or (
        location.is_local and os.path.exists(location.path) and not os.path.isfile(location.path)
    ):
        return SourceFile(location, None)
    return SourceFile(location, _kind(location) or "table", location.parent.base_name)


def _kind(file: Location) -> Kind | None:
    if IDX_IMAGES.search(file.base_name):
        return "idx"
    with open_input(file) as source:
        if is_capture(source.head()) or _CAPTURE_NAME.search(file.base_name):
            return "capture"
        if is_log(source.head()):
            return "table"
    return "table" if _TABLE_NAME.search(file.base_name) else None


def _in_folder(folder: Location, check_classes: bool) -> list[SourceFile]:
    if manifest_of(folder, "dataset").exists():
        return [SourceFile(folder, "dataset")]
    paths = [path for path in folder.files() if not path.startswith("__MACOSX/")]
    if any(_SHARD_NAME.fullmatch(path) for path in paths):
        raise InputError(f"{folder}: this data set is unfinished. Run the same `prepare` again.")
    kinds = {path: _kind(folder / path) for path in paths}
    # Tables beside captures are usually notes on them, such as a list of files.
    wanted = next((kind for kind in _PREFERRED if kind in kinds.values()), None)
    if wanted is None:
        raise InputError(f"{folder}: no captures, flow tables or idx files are in this folder")
    chosen = [path for path in paths if kinds[path] == wanted]
    rest = (
        path for path in paths if not (IDX_LABELS.search(path) or path.endswith(IDX_CLASS_NAMES))
    )
    others = [path for path in rest if kinds[path] != wanted]
    if others:
        message = "%s: left out %d files that are not %ss, such as %s"
        log.warning(message, folder, len(others), wanted, others[0])
    # The labels are the first folders at which the paths part.
    parts = [[folder.base_name, *path.split("/")[:-1]] for path in chosen]
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*parts, strict=False))))
    depth = shared if any(len(each) > shared for each in parts) else min(shared - 1, 1)
    labels = [each[depth] if len(each) > depth else "" for each in parts]
    if check_classes and wanted == "capture" and depth:
        _check_classes(reduce(truediv, parts[0][1:depth], folder), set(labels))
    return [
        SourceFile(folder / path, wanted, label) for path, label in zip(chosen, labels, strict=True)
    ]


def _check_classes(parent: Location, labels: set[str]) -> None:
    """Refuse a class's folder without captures. One among very many only gets a warning."""
    empty = [
        parent / entry.base_name
        for entry in parent.filesystem.get_file_info(fs.FileSelector(parent.path))
        if entry.type == fs.FileType.Directory
        and entry.base_name not in labels
        and not entry.base_name.startswith((".", "__MACOSX"))
        and not _is_output(parent / entry.base_name)
    ]
    for folder in sorted(empty, key=str):
        message = f"{folder}: the folder of class '{folder.base_name}' holds no capture"
        if len(labels) < CLASSES_FOR_EACH_EMPTY_ONE * len(empty):
            raise InputError(f"{message}. Add some, or move the folder away.")
        log.warning("%s, and is left out", message)


def _is_output(folder: Location) -> bool:
    """Whether we stored a model, a search or a data set there, which may be unfinished."""
    manifests = (manifest_of(folder, kind) for kind in FORMAT_VERSIONS)
    return any(each.exists() for each in (*manifests, folder / "shards"))
