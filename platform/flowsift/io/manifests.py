"""Stored folders: files with unique names, and a versioned manifest that is written last.

Until the manifest is replaced, a reader sees the old content whole. That holds on object
stores too, where a folder cannot be renamed.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from flowsift.errors import InputError
from flowsift.io.storage import Location

Kind = Literal["dataset", "model", "search"]
FORMAT_VERSIONS: dict[Kind, int] = {"dataset": 1, "model": 4, "search": 1}


def manifest_of(folder: Location, kind: Kind) -> Location:
    return folder / f"{kind}.json"


def check_output(folder: Location) -> None:
    """Fail now, not after the work, if nothing can be written here."""
    existing = folder
    while not existing.exists() and existing.parent.path != existing.path and existing.is_local:
        existing = existing.parent
    if existing.exists() and not existing.is_folder():
        raise InputError(f"{folder}: {existing.base_name} is a file, and a folder is needed")
    if existing.is_local and not os.access(existing.path, os.W_OK):
        raise InputError(f"{folder}: Permission denied")


def write_manifest(folder: Location, kind: Kind, content: dict[str, Any]) -> None:
    """Publish `content`, then delete the `files` that only the previous manifest named."""
    try:
        previous = set(read_manifest(folder, kind).get("files", ()))
    except InputError:
        previous = set()
    head = {"format": f"flowsift-{kind}", "format_version": FORMAT_VERSIONS[kind]}
    manifest_of(folder, kind).write(json.dumps(head | content, indent=1).encode())
    for name in previous.difference(content.get("files", ())):
        (folder / name).remove()


def read_manifest(folder: Location, kind: Kind) -> dict[str, Any]:
    file = manifest_of(folder, kind)
    if not file.exists():
        lacking = f"not a flowsift {kind} (it has no {file.base_name})"
        cause = lacking if folder.exists() else "no such folder"
        raise InputError(f"{folder}: {cause}")
    with damage_reported(folder, kind):
        content = json.loads(file.read())
        if content["format"] != f"flowsift-{kind}":
            raise ValueError(f"{file.base_name} is not flowsift's")
        if content["format_version"] > FORMAT_VERSIONS[kind]:
            raise InputError(
                f"{folder}: this {kind} has format version {content['format_version']}, from a"
                f" newer flowsift; this one reads up to {FORMAT_VERSIONS[kind]}. Upgrade flowsift."
            )
        if any(
            name.startswith("/") or ".." in name.split("/") for name in content.get("files", ())
        ):
            raise ValueError("it names a file outside its folder")
        return content


@contextmanager
def damage_reported(folder: Location, kind: Kind) -> Iterator[None]:
    """Whatever goes wrong in making sense of stored content means that it is damaged."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = (
            f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        )
        raise InputError(f"{folder}: the {kind} is damaged: {cause}") from error
