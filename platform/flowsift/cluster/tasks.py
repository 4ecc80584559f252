"""Runs a function over many items as Ray tasks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import ray

from flowsift.errors import InputError

Result = TypeVar("Result")


def fetch(references: Any) -> Any:
    """`ray.get`, with a task's InputError raised as it was."""
    try:
        return ray.get(references)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise


def run_each(function: Callable[..., Result], items: Sequence[Any], *shared: Any, retries: int, gpus: float = 0) -> Iterator[tuple[int, Result]]:
    """Each item's place and `function(item, *shared)`, as they finish. `shared` travels once."""
    task, stored = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=retries)(_call), [ray.put(each) for each in shared]
    places = {task.remote(function, item, *stored): place for place, item in enumerate(items)}
    waiting = list(places)
    try:
        while waiting:
            (ready,), waiting = ray.wait(waiting)
            yield places[ready], fetch(ready)
    finally:
        for reference in waiting if ray.is_initialized() else ():
            ray.cancel(reference)


def _call(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(*arguments)
