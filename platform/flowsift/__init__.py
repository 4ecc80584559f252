"""Train, measure and serve classifiers of network traffic."""

import importlib
from typing import TYPE_CHECKING, Any

from flowsift.errors import InputError

if TYPE_CHECKING:
    from flowsift.client import Client
    from flowsift.config import Config
    from flowsift.estimators import EnsembleClassifier, PsoElmClassifier
    from flowsift.research.compare import compare
    from flowsift.workflows.attacks import attacks
    from flowsift.workflows.classify import classify
    from flowsift.workflows.evaluate import evaluate
    from flowsift.workflows.listing import flows, sessions
    from flowsift.workflows.prepare import prepare, read
    from flowsift.workflows.registry import register, ui
    from flowsift.workflows.train import train
    from flowsift.workflows.tune import tune
    from flowsift_serving.demo import demo
    from flowsift_serving.launch import serve

__version__ = "0.1.0"
__all__ = [
    "Client", "Config", "EnsembleClassifier", "InputError", "PsoElmClassifier", "attacks",
    "classify", "compare", "demo", "evaluate", "flows", "prepare", "read", "register", "serve",
    "sessions", "train", "tune", "ui",
]  # fmt: skip

# Imported on first use, so that a command loads only what it needs.
_HOMES = {
    "Client": "flowsift.client",
    "Config": "flowsift.config",
    "EnsembleClassifier": "flowsift.estimators",
    "PsoElmClassifier": "flowsift.estimators",
    "compare": "flowsift.research.compare",
    "demo": "flowsift_serving.demo",
    "flows": "flowsift.workflows.listing",
    "read": "flowsift.workflows.prepare",
    "register": "flowsift.workflows.registry",
    "serve": "flowsift_serving.launch",
    "sessions": "flowsift.workflows.listing",
    "ui": "flowsift.workflows.registry",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'flowsift' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES.get(name, f"flowsift.workflows.{name}")), name)


def __dir__() -> list[str]:
    return __all__
