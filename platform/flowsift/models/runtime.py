"""What a model is told about where it trains."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from flowsift.io.checkpoints import Checkpoint, Hooks, Metrics
from flowsift.io.progress import bar

Result = TypeVar("Result")


class FitCache(dict[Hashable, Any]):
    """Work that later trainings on the same rows can reuse. It must not outlive those rows."""

    def reuse(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        if key not in self:
            self[key] = compute()
        return self[key]


def _in_turn(
    function: Callable[..., Any], items: Mapping[Any, Any], *shared: Any
) -> Iterator[tuple[Any, Any]]:
    """Each key, with `function(item, *shared)`. A cluster yields them in any order."""
    return ((key, function(item, *shared)) for key, item in items.items())


@dataclass
class Runtime:
    """Work runs in this process, on `device`, unless one of the three functions takes it over."""

    hooks: Hooks = field(default_factory=Hooks)
    device: str = "cpu"
    run_loop: Callable[[Any, Hooks], Checkpoint] | None = None  # trains networks on workers
    scorer: Callable[[Any], Callable[[np.ndarray], np.ndarray]] | None = None  # of particles
    run_each: Callable[..., Iterator[tuple[Any, Any]]] = _in_turn
    cache: FitCache = field(default_factory=FitCache)

    @contextmanager
    def progress(self, title: str, steps: int, metric: str) -> Iterator[Hooks]:
        """Hooks that also move a progress bar."""

        def on_step(step: int, metrics: Metrics) -> None:
            advance(f"{metric.replace('_', ' ')} {metrics[metric]:.4f}")
            self.hooks.on_step(step, metrics)

        with bar(title, steps) as advance:
            yield replace(self.hooks, on_step=on_step)
