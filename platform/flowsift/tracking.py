"""MLflow: runs, logged models and the registry. The only module that imports it."""

import functools
import logging
import os
import socket
import sqlite3
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

from flowsift.config import Config, flatten, home
from flowsift.errors import InputError, cause_of, check_uri
from flowsift.redaction import redact
from flowsift.setbacks import Setbacks
from flowsift.storage import Location

if TYPE_CHECKING:
    from flowsift.model_folder import Packed

EXPERIMENT = "flowsift"
URI_SCHEMES = ("runs:/", "models:/")
_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # it logs a traceback for errors that it also raises
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
}
_PROCESS_TAG, _PARENT_TAG, _KEY_TAG = "flowsift.process", "mlflow.parentRunId", "flowsift.key"
_TEST_TAG = "flowsift.test_set"
_TRACKING, _UPLOAD = "Tracking", "Uploading to MLflow"
_FLUSH_EVERY_S = 2
_MODEL_PATH, _FOLDER_IN_MODEL = "model", "flowsift"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


def _mlflow() -> Any:
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    import mlflow

    logging.getLogger("alembic").setLevel(logging.WARNING)
    return mlflow


@contextmanager
def _errors_named(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each database and artifact store has errors of its own
        raise InputError(f"{subject}: {cause_of(_plainest(error))}") from None


def _plainest(error: BaseException) -> BaseException:
    """The system's or SQLite's own error, if there is one. Its wrappers quote SQL and URLs."""
    cause: BaseException | None = error
    while cause and not (isinstance(cause, sqlite3.Error) or getattr(cause, "errno", None)):
        cause = cause.__cause__ or cause.__context__
    return cause or error


def _store_errors_named() -> AbstractContextManager[None]:
    return _errors_named(f"the MLflow store at {tracking_uri()}")


@functools.cache
def _open_store(uri: str, folder: Path) -> tuple[Any, str]:
    from filelock import FileLock

    if uri.startswith("http"):
        check_uri(uri)
    with _store_errors_named(), ExitStack() as stack:
        with suppress(OSError):  # a store that is read-only, or elsewhere, can do without
            folder.mkdir(parents=True, exist_ok=True)
            # Two processes that both create the tables crash.
            stack.enter_context(FileLock(folder / "mlflow.lock"))
        client = _connect(uri)
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
        if experiment := client.get_experiment_by_name(name):
            if experiment.lifecycle_stage == "deleted":
                client.restore_experiment(experiment.experiment_id)
            return client, experiment.experiment_id
        # Left to itself, a database store keeps artifacts under the working directory.
        artifacts = (folder / "artifacts").as_uri() if uri.startswith("sqlite") else None
        return client, client.create_experiment(name, artifacts)


def _connect(uri: str) -> Any:
    mlflow = _mlflow()
    database = Path(uri.removeprefix("sqlite:///"))
    is_new = uri.startswith("sqlite:///") and not database.exists()
    try:
        # MLflow would try for 100 s to open a database that cannot be opened.
        with mock.patch("mlflow.store.db.utils.MAX_RETRY_COUNT", 3):
            return mlflow.MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
    except BaseException:
        if is_new:  # MLflow can never open a database that has only some of its tables
            Location.of(database).remove()
        raise


def _store() -> tuple[Any, str]:
    return _open_store(tracking_uri(), home())


def flat_parameters(config: Config) -> dict[str, Any]:
    """The settings that matter to the method, under dotted names."""
    unused = {"elm"} if config.method == "ensemble" else {"ensemble", "mask", "refine"}
    return flatten(config.model_dump(exclude={*unused, "cluster"}))


def _step(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes a failure of a run's method a setback, after which that step is not tried again.

    A store that has stopped answering would otherwise delay every epoch.
    """

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def tolerant(run: "Run", *arguments: Any) -> Any:
            if not run.setbacks.causes.keys() & {_TRACKING, name}:
                with run.setbacks.tolerated(name), _store_errors_named():
                    return method(run, *arguments)
            return None

        return tolerant

    return decorate


@dataclass
class Run:
    """No method raises if the store fails: `setbacks` says so, and the work goes on."""

    setbacks: Setbacks
    id: str | None = None  # None if the store could not start it
    _waiting: list[tuple[str, float, int, int]] = field(default_factory=list)
    _flushed_at: float = field(default_factory=time.monotonic)

    @_step(_TRACKING)
    def log_parameters(self, parameters: Mapping[str, Any]) -> None:
        """A run that is taken up again keeps the values that it has."""
        logged, make = _store()[0].get_run(self.id).data.params, _mlflow().entities.Param
        entries = [
            make(name, str(redact(value))[:6000])
            for name, value in parameters.items()
            if name not in logged
        ]
        _store()[0].log_batch(self.id, params=entries)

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
            metrics = [_mlflow().entities.Metric(*each) for each in waiting]
            _store()[0].log_batch(self.id, metrics=metrics)

    @_step(_TRACKING)
    def log_notes(self, notes: list[str]) -> None:
        """As the description at the top of the run's page."""
        if notes:
            _store()[0].set_tag(self.id, "mlflow.note.content", "\n\n".join(notes)[:5000])

    @_step(_TRACKING)
    def claim_test_set(self, fingerprint: str) -> int:
        """Note that this run scores these rows. Returns how often they were scored before."""
        earlier = _search(f"tags.`{_TEST_TAG}` = '{fingerprint}'")
        _store()[0].set_tag(self.id, _TEST_TAG, fingerprint)
        return int(max((run.data.metrics.get("test_scorings", 0) for run in earlier), default=0))

    @_step(_UPLOAD)
    def log_text(self, name: str, text: str) -> None:
        _store()[0].log_text(self.id, text, name)

    @_step(_UPLOAD)
    def log_model(self, packed: "Packed") -> None:
        with tempfile.TemporaryDirectory() as scratch:
            _save_pyfunc(packed, scratch)
            _store()[0].log_artifacts(self.id, f"{scratch}/{_MODEL_PATH}", _MODEL_PATH)

    @_step(_TRACKING)
    def adopt(self, search: str) -> set[str]:
        """Become the parent of a search's finished trials. Returns their keys."""
        trials = _search(f"tags.`{_KEY_TAG}` LIKE '{search}-%'")
        finished = [run for run in trials if run.info.status in ("FINISHED", "FAILED")]
        for run in finished:
            if run.data.tags.get(_PARENT_TAG) != self.id:
                _store()[0].set_tag(run.info.run_id, _PARENT_TAG, self.id)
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
        client, experiment = _store()
        given = {_PROCESS_TAG: _process(os.getpid()), _KEY_TAG: key}
        tags = {tag: value for tag, value in given.items() if value}
        if parent:
            tags[_PARENT_TAG] = str(parent.id)
        else:
            _end_abandoned_runs()
        latest = _search(f"tags.`{_KEY_TAG}` = '{key}'")[:1] if key else []
        if latest and not _is_in_use(latest[0]) and resume_if(latest[0].data.metrics):
            self.id = latest[0].info.run_id
            client.update_run(self.id, "RUNNING")
            for tag, value in tags.items():
                client.set_tag(self.id, tag, value)
        else:
            self.id = client.create_run(experiment, int(started * 1000), tags, name).info.run_id

    def _end(self, status: str, ended: float) -> None:
        self.flush()
        if self.id:
            with self.setbacks.tolerated(_TRACKING), _store_errors_named():
                # Not `set_terminated`, which prints links on standard output for a server.
                _store()[0]._tracking_client.store.update_run_info(
                    self.id,
                    _mlflow().entities.RunStatus.from_string(status),
                    int(ended * 1000),
                    None,
                )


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
    run = Run(parent.setbacks if parent else Setbacks())
    run._begin(name, key, parent, period[0] if period else time.time(), resume_if)
    status = "FAILED"
    try:
        yield run
        status = "FAILED" if failed else "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        run._end(status, period[1] if period else time.time())


def _save_pyfunc(packed: "Packed", scratch: str) -> None:
    """An MLflow pyfunc around the model folder, with no pickle."""
    mlflow, described = _mlflow(), packed.manifest["model"]
    from mlflow.types import ColSpec, Schema
    from mlflow.types.schema import AnyType

    if described["method"] == "elm":
        from flowsift.data.dialects import DIALECTS

        # Not `double`, for which MLflow refuses a column of whole numbers.
        inputs = [
            ColSpec(AnyType(), DIALECTS[described["dialect"]].spelling(name))
            for name in described["columns"]
        ]
    else:
        inputs = [ColSpec("binary", "capture")]
    outputs = [
        ColSpec("string", "label"),
        ColSpec("double", "confidence"),
        ColSpec("boolean", "unknown"),
    ]
    packed.write(Location.of(scratch) / _FOLDER_IN_MODEL)
    # An input example, which MLflow asks for, would put users' traffic in the store.
    with warnings.catch_warnings(action="ignore"):
        mlflow.pyfunc.save_model(
            f"{scratch}/{_MODEL_PATH}",
            loader_module="flowsift.pyfunc",
            data_path=f"{scratch}/{_FOLDER_IN_MODEL}",
            signature=mlflow.models.ModelSignature(Schema(inputs), Schema(outputs)),
            pip_requirements=[],  # flowsift is not on PyPI, where the name may be a stranger's
        )


def store_model(name: str, packed: "Packed") -> str:
    """Put a model in a new run of its own. Returns the run's id."""
    client, experiment = _store()
    with _store_errors_named(), tempfile.TemporaryDirectory() as scratch:
        _save_pyfunc(packed, scratch)
        run = Run(Setbacks(), client.create_run(experiment, run_name=name).info.run_id)
        status = "FAILED"
        try:
            client.log_artifacts(run.id, f"{scratch}/{_MODEL_PATH}", _MODEL_PATH)
            status = "FINISHED"
        finally:
            run._end(status, time.time())
    return str(run.id)


def _search(condition: str) -> list[Any]:
    client, experiment = _store()
    return list(client.search_runs([experiment], condition, max_results=50_000))


def _process(pid: int) -> str:
    """What tells a process from every other on this machine, or "" if it is gone."""
    import psutil

    try:
        space = os.readlink("/proc/self/ns/pid") if sys.platform == "linux" else ""
        process = psutil.Process(pid)
        return (
            ""
            if process.status() == psutil.STATUS_ZOMBIE
            else f"{socket.gethostname()}{space} {pid} {process.create_time():.0f}"
        )
    except (psutil.Error, OSError):
        return ""


def _is_alive(run: Any) -> bool | None:
    """Whether the run's process still exists, or None if it was on another machine."""
    here = _process(os.getpid()).partition(" ")[0]
    machine, _, rest = run.data.tags.get(_PROCESS_TAG, "").partition(" ")
    return bool(_process(int(rest.split()[0]))) if machine and machine == here else None


def _is_in_use(run: Any) -> bool:
    return run.info.status == "RUNNING" and bool(_is_alive(run))


def _end_abandoned_runs() -> None:
    """A process that was killed outright could not end its runs."""
    for run in _search("attributes.status = 'RUNNING'"):
        if _is_alive(run) is False:
            _store()[0].update_run(run.info.run_id, "KILLED")


def _metric_name(name: str) -> str:
    return "".join(
        character if character.isalnum() or character in "_-./ " else "_" for character in name
    )


def current_source(uri: str) -> str:
    """Where a `runs:/` or `models:/` URI points now."""
    if not uri.startswith("models:/"):
        return uri
    client, reference = _store()[0], uri.removeprefix("models:/").strip("/")
    with _errors_named(uri):
        if "@" in reference:
            return str(client.get_model_version_by_alias(*reference.rsplit("@", 1)).source)
        name, _, version = reference.partition("/")
        if version in ("", "latest"):
            version = max(
                (each.version for each in client.get_registered_model(name).latest_versions),
                key=int,
                default="1",
            )
        return str(client.get_model_version(name, version).source)


def fetch_model(uri: str) -> "Packed":
    from flowsift.model_folder import Packed

    source = current_source(uri)
    with tempfile.TemporaryDirectory() as scratch, _errors_named(uri):
        _store()
        if source.startswith("runs:/"):
            run_id, _, path = source.removeprefix("runs:/").strip("/").partition("/")
            local = _store()[0].download_artifacts(run_id, path or _MODEL_PATH, scratch)
        else:
            local = _mlflow().artifacts.download_artifacts(
                source, dst_path=scratch, tracking_uri=tracking_uri()
            )
        folder = Location.of(local) / "data" / _FOLDER_IN_MODEL
        return Packed.read(Location(folder.filesystem, folder.path, uri))


def holds_model(run_id: str | None, packed: "Packed") -> bool:
    try:
        return fetch_model(f"runs:/{run_id}").manifest["sha256"] == packed.manifest["sha256"]
    except InputError:
        return False


def register_run(run_id: str, name: str, alias: str | None) -> str:
    """Add a run's model to the registry. Returns its version."""
    client = _store()[0]
    with _errors_named(f"{name}, in the MLflow store at {tracking_uri()}"):
        if not any(
            model.name == name for model in client.search_registered_models(max_results=1000)
        ):
            client.create_registered_model(name)
        source = f"{client.get_run(run_id).info.artifact_uri}/{_MODEL_PATH}"
        version = client.create_model_version(name, source, run_id).version
        if alias:
            client.set_registered_model_alias(name, alias, version)
    return str(version)


def ui_command(port: int) -> tuple[list[str], dict[str, str]]:
    """The command and environment that serve MLflow's UI for our store on loopback."""
    _store()
    store = ["--artifacts-destination", str(home() / "artifacts")]
    listen = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    # Not an argument, which every user of the machine could read, password and all.
    environment = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(),
        "MLFLOW_LOGGING_LEVEL": "ERROR",
    }
    return [sys.executable, "-m", "mlflow", "server", *store, *listen], environment
