"""Runs a function over many items as Ray tasks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import ray

from flowsift.errors import InputError

Key = TypeVar("Key")
Result = TypeVar("Result")


def fetch(references: Any) -> Any:
    """`ray.get`, with a task's InputError raised as it was."""
    try:
        return ray.get(references)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise


def run_each(
    function: Callable[..., Result], items: Sequence[Any], *shared: Any, retries: int
) -> Iterator[tuple[int, Result]]:
    """Each item's place and `function(item, *shared)`, as they finish. `shared` travels once."""
    task, stored = (
        ray.remote(num_cpus=1, max_retries=retries)(_call),
        [ray.put(each) for each in shared],
    )
    return as_finished(
        {place: task.remote(function, item, *stored) for place, item in enumerate(items)}
    )


def as_finished(references: dict[Key, Any]) -> Iterator[tuple[Key, Any]]:
    """Takes the references over, so that each result is freed once it has been seen."""
    keys = {references.pop(key): key for key in list(references)}
    try:
        while keys:
            (ready,), _ = ray.wait(list(keys))
            yield keys.pop(ready), fetch(ready)
    finally:
        for reference in keys if ray.is_initialized() else ():
            ray.cancel(reference)


def _call(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(*arguments)
