"""MLflow runs, which a failure of the store cannot make fail."""

import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from flowsift.config import Config, flatten
from flowsift.errors import redact
from flowsift.models.store import PackedModel
from flowsift.tracking.failures import StepFailures
from flowsift.tracking.liveness import PROCESS_TAG, end_abandoned_runs, is_in_use, process_identity
from flowsift.tracking.packaging import MODEL_PATH, save_pyfunc
from flowsift.tracking.store import (
    client,
    import_mlflow,
    open_store,
    search_runs,
    store_errors_named,
)

_PARENT_TAG, _KEY_TAG = "mlflow.parentRunId", "flowsift.key"
_TEST_TAG = "flowsift.test_set"
_TRACKING, _UPLOAD = "Tracking", "Uploading to MLflow"
_FLUSH_EVERY_S = 2


def flat_parameters(config: Config) -> dict[str, Any]:
    """The settings that matter to the method, under dotted names."""
    unused = ("mask", "refine") if config.reads == "flows" else ()
    return flatten(config.model_dump(exclude={"cluster", *unused, *config.other_methods()}))


def _step(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes a failure of a run's method a setback, after which that step is not tried again.

    A store that has stopped answering would otherwise delay every epoch.
    """

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def tolerant(run: "Run", *arguments: Any) -> Any:
            if not run.failures.causes.keys() & {_TRACKING, name}:
                with run.failures.tolerated(name), store_errors_named():
                    return method(run, *arguments)
            return None

        return tolerant

    return decorate


@dataclass
class Run:
    """No method raises if the store fails: `failures` says so, and the work goes on."""

    failures: StepFailures
    id: str | None = None  # None if the store could not start it
    _waiting: list[tuple[str, float, int, int]] = field(default_factory=list)
    _flushed_at: float = field(default_factory=time.monotonic)

    @_step(_TRACKING)
    def log_parameters(self, parameters: Mapping[str, Any]) -> None:
        """A run that is taken up again keeps the values that it has."""
        logged, make = client().get_run(self.id).data.params, import_mlflow().entities.Param
        entries = [
            make(name, str(redact(value))[:6000])
            for name, value in parameters.items()
            if name not in logged
        ]
        client().log_batch(self.id, params=entries)

    def log_metrics(self, metrics: Mapping[str, Any], step: int = 0) -> None:
        """Numbers are logged, in batches; other values are passed over."""
        now = int(time.time() * 1000)
        self._waiting += [
            (_metric_name(name), float(value), now, step)
            for name, value in flatten(metrics).items()
            if isinstance(value, int | float)
        ]
        if time.monotonic() - self._flushed_at > _FLUSH_EVERY_S:
            self.flush()

    @_step(_TRACKING)
    def flush(self) -> None:
        waiting, self._waiting, self._flushed_at = self._waiting, [], time.monotonic()
        if waiting:
            metrics = [import_mlflow().entities.Metric(*each) for each in waiting]
            client().log_batch(self.id, metrics=metrics)

    @_step(_TRACKING)
    def log_notes(self, notes: list[str]) -> None:
        """As the description at the top of the run's page."""
        if notes:
            client().set_tag(self.id, "mlflow.note.content", "\n\n".join(notes)[:5000])

    @_step(_TRACKING)
    def claim_test_set(self, fingerprint: str) -> int:
        """Note that this run scores these rows. Returns how often they were scored before."""
        earlier = search_runs(f"tags.`{_TEST_TAG}` = '{fingerprint}'")
        client().set_tag(self.id, _TEST_TAG, fingerprint)
        return int(max((run.data.metrics.get("test_scorings", 0) for run in earlier), default=0))

    @_step(_UPLOAD)
    def log_text(self, name: str, text: str) -> None:
        client().log_text(self.id, text, name)

    @_step(_UPLOAD)
    def log_model(self, packed: PackedModel) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            save_pyfunc(packed, scratch)
            client().log_artifacts(self.id, f"{scratch}/{MODEL_PATH}", MODEL_PATH)

    @_step(_TRACKING)
    def adopt(self, search: str) -> set[str]:
        """Become the parent of a search's finished trials. Returns their keys."""
        trials = search_runs(f"tags.`{_KEY_TAG}` LIKE '{search}-%'")
        finished = [run for run in trials if run.info.status in ("FINISHED", "FAILED")]
        for run in finished:
            if run.data.tags.get(_PARENT_TAG) != self.id:
                client().set_tag(run.info.run_id, _PARENT_TAG, self.id)
        return {run.data.tags[_KEY_TAG] for run in finished}

    @_step(_TRACKING)
    def _begin(
        self,
        name: str,
        key: str | None,
        parent: "Run | None",
        started: float,
        resume_if: Callable[[Mapping[str, float]], bool],
    ) -> None:
        client, experiment = open_store()
        given = {PROCESS_TAG: process_identity(os.getpid()), _KEY_TAG: key}
        tags = {tag: value for tag, value in given.items() if value}
        if parent:
            tags[_PARENT_TAG] = str(parent.id)
        else:
            end_abandoned_runs()
        latest = search_runs(f"tags.`{_KEY_TAG}` = '{key}'")[:1] if key else []
        if latest and not is_in_use(latest[0]) and resume_if(latest[0].data.metrics):
            self.id = latest[0].info.run_id
            client.update_run(self.id, "RUNNING")
            for tag, value in tags.items():
                client.set_tag(self.id, tag, value)
        else:
            self.id = client.create_run(experiment, int(started * 1000), tags, name).info.run_id

    def end(self, status: str, ended: float) -> None:
        self.flush()
        if self.id:
            with self.failures.tolerated(_TRACKING), store_errors_named():
                # Not `set_terminated`, which prints links on standard output for a server.
                store, code = client()._tracking_client.store, import_mlflow().entities.RunStatus
                store.update_run_info(self.id, code.from_string(status), int(ended * 1000), None)


@contextmanager
def start_run(
    name: str,
    *,
    key: str | None = None,
    parent: Run | None = None,
    period: tuple[float, float] | None = None,
    failed: bool = False,
    resume_if: Callable[[Mapping[str, float]], bool] = lambda metrics: True,
) -> Iterator[Run]:
    """A run that gets a final status however the block ends.

    The latest run with this `key` is taken up again, if its metrics pass `resume_if`.
    """
    run = Run(parent.failures if parent else StepFailures())
    run._begin(name, key, parent, period[0] if period else time.time(), resume_if)
    status = "FAILED"
    try:
        yield run
        status = "FAILED" if failed else "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        run.end(status, period[1] if period else time.time())


def _metric_name(name: str) -> str:
    return "".join(
        character if character.isalnum() or character in "_-./ " else "_" for character in name
    )
