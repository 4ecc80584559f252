"""Finds the model that a MODEL argument names."""

import os

from flowsift import tracking
from flowsift.config import Overrides
from flowsift.folders import read_manifest
from flowsift.model import Model
from flowsift.model_folder import Packed
from flowsift.storage import Location, PathLike


def is_tracked(model: PathLike) -> bool:
    return os.fspath(model).startswith(tracking.URI_SCHEMES)


def fetch(model: PathLike) -> Packed:
    return (
        tracking.fetch_model(str(model)) if is_tracked(model) else Packed.read(Location.of(model))
    )


def open_model(model: PathLike, settings: Overrides = ()) -> Model:
    return fetch(model).unpack(Location.of(model), settings)


def current_marker(model: PathLike) -> str:
    """Something cheap to read that changes whenever the model does."""
    if is_tracked(model):
        return tracking.current_source(str(model))
    return str(read_manifest(Location.of(model), "model").get("sha256"))


def served_name(model: PathLike) -> str:
    if is_tracked(model):
        return str(model).partition(":/")[2].replace("@", "/").split("/")[0]
    return Location.of(model).base_name
