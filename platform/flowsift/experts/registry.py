"""Finds experts by name. A model stores only the name, so loading it runs no code of its own."""

import importlib
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any, TypeVar

from flowsift.config import validate
from flowsift.errors import InputError, suggestion
from flowsift.experts.base import Expert

ENTRY_POINTS = "flowsift.experts"
ExpertClass = TypeVar("ExpertClass", bound=type[Expert])

# Imported on use, since most need torch.
_BUILT_IN = {
    "2d-cnn": "cnn_2d",
    "1d-cnn": "cnn_1d",
    "hast-1": "hast_1",
    "hast-2": "hast_2",
    "sam": "sam",
    "ngrams": "ngrams",
    "sizes": "sizes",
    "name": "server_name",
    "trees": "trees",
    "sequence": "sequence",
    "cascade": "linear_selector",
    "glance": "linear_selector",
}
_registered: dict[str, type[Expert]] = {}


def register(name: str) -> Callable[[ExpertClass], ExpertClass]:
    def add(expert: ExpertClass) -> ExpertClass:
        _registered[name] = expert
        return expert

    return add


def names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *_registered, *entry_points(group=ENTRY_POINTS).names]))


def create(name: str, n_classes: int, options: Mapping[str, Any] | None = None) -> Expert:
    """An untrained expert."""
    if name in _BUILT_IN:
        importlib.import_module(f"flowsift.experts.{_BUILT_IN[name]}")
    elif name not in _registered:
        for entry in entry_points(group=ENTRY_POINTS, name=name):
            _registered[name] = entry.load()
    if name not in _registered:
        raise InputError(
            f"no installed package has the expert '{name}'. {suggestion(name, names())}"
        )
    kind = _registered[name]
    return kind(n_classes, validate(kind.Options, options or {}, f"ensemble.options.{name}"))
