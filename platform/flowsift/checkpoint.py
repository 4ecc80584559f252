"""The state of a long loop: named arrays and a few facts, as one safetensors file."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

Metrics = dict[str, float]
_FACTS = "(facts)"


@dataclass
class Checkpoint:
    arrays: dict[str, np.ndarray]
    facts: dict[str, Any]

    def under(self, prefix: str) -> dict[str, np.ndarray]:
        return {
            name.removeprefix(prefix): value
            for name, value in self.arrays.items()
            if name.startswith(prefix)
        }

    def to_bytes(self) -> bytes:
        facts = np.frombuffer(json.dumps(self.facts).encode(), np.uint8)
        # safetensors writes an array's memory as it lies, whatever its strides.
        arrays = {name: np.require(value, requirements="C") for name, value in self.arrays.items()}
        return safetensors.numpy.save(arrays | {_FACTS: facts})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        arrays = safetensors.numpy.load(content)
        facts = json.loads(arrays.pop(_FACTS).tobytes())
        return cls(arrays, facts)


@dataclass
class Hooks:
    """How a long loop talks to whoever runs it."""

    on_step: Callable[[int, Metrics], None] = lambda step, metrics: None
    save: Callable[[Checkpoint], None] | None = None
    save_every_s: float = 20
    resume: Checkpoint | None = None
