"""Finds the model that a MODEL argument names."""

import os

from flowsift.config import Overrides, as_mapping, flatten
from flowsift.config_scope import Command, check_scope
from flowsift.data.sources import SourceFile
from flowsift.errors import InputError
from flowsift.io.manifests import read_manifest
from flowsift.io.storage import Location, PathLike
from flowsift.models.base import Model
from flowsift.models.store import PackedModel
from flowsift.tracking.registry import URI_SCHEMES, current_source, fetch_model
from flowsift.workflows.settings_check import check_prepared


def is_tracked(model: PathLike) -> bool:
    return os.fspath(model).startswith(URI_SCHEMES)


def fetch(model: PathLike) -> PackedModel:
    return fetch_model(str(model)) if is_tracked(model) else PackedModel.read(Location.of(model))


def open_model_for(
    command: Command, model: PathLike, settings: Overrides, files: list[SourceFile]
) -> Model:
    """Refuses a change to the model's settings that has no effect. No files means a DataFrame."""
    packed = fetch(model)
    loaded, given = packed.unpack(Location.of(model), settings), as_mapping(settings)
    trained = flatten(packed.manifest["model"]["config"])
    changed = [name for name in given if name not in trained or given[name] != trained[name]]
    check_scope(changed, loaded.config, command, {file.kind for file in files} or {"table"})
    check_prepared(loaded.config, given, given, files)
    if "data.background" in changed and trained.get("data.background") == "keep":
        raise InputError(
            "settings: data.background has no effect on a model that was trained with `keep`"
        )
    return loaded


def current_marker(model: PathLike) -> str:
    """Something cheap to read that changes whenever the model does."""
    if is_tracked(model):
        return current_source(str(model))
    return str(read_manifest(Location.of(model), "model").get("sha256"))


def served_name(model: PathLike) -> str:
    if is_tracked(model):
        return str(model).partition(":/")[2].replace("@", "/").split("/")[0]
    return Location.of(model).base_name
