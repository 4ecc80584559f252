"""The state of a long loop: named arrays and some metadata, as one safetensors file."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

Metrics = dict[str, float]
_METADATA = "(facts)"


@dataclass
class Checkpoint:
    arrays: dict[str, np.ndarray]
    metadata: dict[str, Any]

    def to_bytes(self) -> bytes:
        metadata = np.frombuffer(json.dumps(self.metadata).encode(), np.uint8)
        # safetensors writes an array's memory as it lies, whatever its strides.
        arrays = {name: np.require(value, requirements="C") for name, value in self.arrays.items()}
        return safetensors.numpy.save(arrays | {_METADATA: metadata})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        arrays = safetensors.numpy.load(content)
        metadata = json.loads(arrays.pop(_METADATA).tobytes())
        return cls(arrays, metadata)


@dataclass
class Hooks:
    """How a long loop talks to whoever runs it."""

    on_step: Callable[[int, Metrics], None] = lambda step, metrics: None
    save: Callable[[Checkpoint], None] | None = None
    save_every_s: float = 20
    resume: Checkpoint | None = None


def under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """The arrays whose names have this prefix, without it."""
    return {name[len(prefix) :]: value for name, value in arrays.items() if name.startswith(prefix)}


def prefixed(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {prefix + name: value for name, value in arrays.items()}
