"""Finds the files that a SOURCE names, and the labels that their folders give them."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from flowsift.capture.containers import is_capture
from flowsift.data import idx
from flowsift.errors import InputError
from flowsift.folders import manifest_of
from flowsift.storage import STDIN, Location, PathLike, open_input

Kind = Literal["capture", "table", "idx", "dataset"]
Sources = PathLike | Sequence[PathLike]
_COMPRESSED = r"(\.(gz|xz|bz2|zst|zstd))?$"
_CAPTURE_NAME = re.compile(rf"(?i)\.(pcap|pcapng|cap|snoop){_COMPRESSED}")
_TABLE_NAME = re.compile(rf"(?i)\.(csv|tsv|parquet|pq){_COMPRESSED}")
_SHARD_NAME = re.compile(r"shards/[0-9a-f]{20}-\d+\.parquet")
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
    """The files of all sources, each once, in a fixed order."""
    names = _listed(sources)
    if not names:
        raise InputError("no input was given")
    found: dict[str, SourceFile] = {}
    for location in map(Location.of, names):
        for file in (
            _in_folder(location)
            if location.name != STDIN and location.is_folder()
            else [_named(location)]
        ):
            found.setdefault(file.location.path, file)
    return list(found.values())


def find_labelled_files(sources: Sources) -> list[SourceFile]:
    """The files to learn from."""
    return find_files(sources)


def describe(sources: Sources) -> str:
    """The sources in a few words, for a message."""
    names = [Location.of(name).name for name in _listed(sources)]
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _listed(sources: Sources) -> list[PathLike]:
    return [sources] if isinstance(sources, str | os.PathLike) else list(sources)


def _named(location: Location) -> SourceFile:
    if location.name == STDIN or (
        location.is_local and os.path.exists(location.path) and not os.path.isfile(location.path)
    ):
        return SourceFile(location, None)
    return SourceFile(location, _kind(location) or "table", location.parent.base_name)


def _kind(file: Location) -> Kind | None:
    if idx.IMAGES.search(file.base_name):
        return "idx"
    with open_input(file) as source:
        if is_capture(source.head()) or _CAPTURE_NAME.search(file.base_name):
            return "capture"
    return "table" if _TABLE_NAME.search(file.base_name) else None


def _in_folder(folder: Location) -> list[SourceFile]:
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
    others = [
        path
        for path in paths
        if kinds[path] != wanted
        and not idx.LABELS.search(path)
        and not path.endswith(idx.CLASS_NAMES)
    ]
    if others:
        log.warning(
            "%s: left out %d files that are not %ss, such as %s",
            folder,
            len(others),
            wanted,
            others[0],
        )
    # The labels are the first folders at which the paths part.
    parts = [[folder.base_name, *path.split("/")[:-1]] for path in chosen]
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*parts, strict=False))))
    depth = shared if any(len(each) > shared for each in parts) else min(shared - 1, 1)
    labels = [each[depth] if len(each) > depth else "" for each in parts]
    return [
        SourceFile(folder / path, wanted, label) for path, label in zip(chosen, labels, strict=True)
    ]
