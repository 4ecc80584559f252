"""What a model is told about where it trains."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from flowsift.io.checkpoints import Checkpoint, Hooks, Metrics
from flowsift.io.progress import bar

Result = TypeVar("Result")


class FitCache:
    """Work that later trainings on the same rows can reuse. It must not outlive those rows."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def get(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]


@dataclass
class Runtime:
    """Loops run in this process, on `device`, unless one of the two functions takes them over."""

    hooks: Hooks = field(default_factory=Hooks)
    device: str = "cpu"
    run_loop: Callable[[Any, Hooks], Checkpoint] | None = None  # trains networks on workers
    scorer: Callable[[Any], Callable[[np.ndarray], np.ndarray]] | None = None  # of particles
    cache: FitCache = field(default_factory=FitCache)

    @contextmanager
    def progress(self, title: str, steps: int, metric: str) -> Iterator[Hooks]:
        """Hooks that also move a progress bar."""

        def on_step(step: int, metrics: Metrics) -> None:
            advance(f"{metric.replace('_', ' ')} {metrics[metric]:.4f}")
            self.hooks.on_step(step, metrics)

        with bar(title, steps) as advance:
            yield replace(self.hooks, on_step=on_step)
