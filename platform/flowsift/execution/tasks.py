"""Runs a function over many items as Ray tasks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import ray

from flowsift.errors import InputError
from flowsift.execution.gpu import gpu_fault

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


def run_tasks(
    function: Callable[..., Result],
    items: Mapping[Key, Any],
    *shared: Any,
    retries: int,
    gpus: Callable[[Key], float] = lambda key: 0,
    needs: Callable[[Key], Iterable[Key]] = lambda key: (),
) -> Iterator[tuple[Key, Result | Exception]]:
    """`function(item, *shared, *results that it needs)` or its failure, as each finishes.

    `shared` travels once, and a result is freed once it has been seen and used.
    """
    task = ray.remote(num_cpus=1, max_retries=retries)(_call)
    stored, references = [ray.put(each) for each in shared], dict[Key, Any]()
    for key, item in items.items():
        placed = task.options(num_gpus=gpus(key))
        references[key] = placed.remote(function, item, *stored, *map(references.get, needs(key)))
    waiting = {references.pop(key): key for key in items}
    try:
        while waiting:
            (ready,), _ = ray.wait(list(waiting))
            try:
                result = fetch(ready)
            except (InputError, ray.exceptions.RayError) as error:
                result = getattr(error, "cause", None) or error
            yield waiting.pop(ready), result
    finally:
        for reference in waiting if ray.is_initialized() else ():
            ray.cancel(reference)


def run_all(
    function: Callable[..., Result], items: Mapping[Key, Any], *shared: Any, retries: int
) -> Iterator[tuple[Key, Result]]:
    """As `run_tasks`, but the first failure ends them all."""
    for key, result in run_tasks(function, items, *shared, retries=retries):
        if isinstance(result, Exception):
            raise result
        yield key, result


def task_device() -> str:
    """The GPU that Ray gave this task or trial, if torch can use it."""
    return "cuda" if ray.get_gpu_ids() and gpu_fault() is None else "cpu"


def worker_gpu_fault(gpus: float) -> str | None:
    """Why torch cannot use the GPU that a worker is given. The driver's node may have none."""
    task = ray.remote(num_cpus=0, num_gpus=gpus)(lambda: gpu_fault())
    return fetch([task.remote()])[0]


def _call(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(*arguments)
