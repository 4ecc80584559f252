"""MLflow: runs, logged models and the registry. The only module that imports it."""

import functools
import logging
import os
import socket
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flowsift.config import Config, flatten, home
from flowsift.errors import InputError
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
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
}
_PROCESS_TAG, _PARENT_TAG, _KEY_TAG = "flowsift.process", "mlflow.parentRunId", "flowsift.key"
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
    except (_mlflow().MlflowException, OSError) as error:
        raise InputError(f"{subject}: {' '.join(str(error).split())[:300]}") from error


@functools.cache
def _open_store(uri: str, folder: Path) -> tuple[Any, str]:
    from filelock import FileLock

    with _errors_named(f"the MLflow store at {uri.rpartition('@')[2]}"):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "mlflow.lock"):  # two processes that both create the tables crash
            client = _mlflow().MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
            if experiment := client.get_experiment_by_name(name):
                if experiment.lifecycle_stage == "deleted":
                    client.restore_experiment(experiment.experiment_id)
                return client, experiment.experiment_id
            # Left to itself, a database store keeps artifacts under the working directory.
            artifacts = (folder / "artifacts").as_uri() if uri.startswith("sqlite") else None
            return client, client.create_experiment(name, artifacts)


def _store() -> tuple[Any, str]:
    return _open_store(tracking_uri(), home())


def flat_parameters(config: Config) -> dict[str, Any]:
    """The settings that matter to the method, under dotted names."""
    unused = {"elm"} if config.method == "ensemble" else {"ensemble", "mask", "refine"}
    return flatten(config.model_dump(exclude={*unused, "cluster"}))


@dataclass
class Run:
    id: str
    _waiting: list[Any] = field(default_factory=list)
    _flushed_at: float = field(default_factory=time.monotonic)

    def log_parameters(self, parameters: Mapping[str, Any]) -> None:
        """A run that is taken up again keeps the values that it has."""
        logged, make = _store()[0].get_run(self.id).data.params, _mlflow().entities.Param
        entries = [
            make(name, str(value)[:6000])
            for name, value in parameters.items()
            if name not in logged
        ]
        _store()[0].log_batch(self.id, params=entries)

    def log_metrics(self, metrics: Mapping[str, Any], step: int = 0) -> None:
        """Numbers are logged, in batches; other values are passed over."""
        make, now = _mlflow().entities.Metric, int(time.time() * 1000)
        numbers = {
            name: value
            for name, value in flatten(metrics).items()
            if isinstance(value, int | float)
        }
        self._waiting += [
            make(_metric_name(name), float(value), now, step) for name, value in numbers.items()
        ]
        if time.monotonic() - self._flushed_at > _FLUSH_EVERY_S:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._flushed_at = self._waiting, [], time.monotonic()
        if waiting:
            _store()[0].log_batch(self.id, metrics=waiting)

    def log_text(self, name: str, text: str) -> None:
        _store()[0].log_text(self.id, text, name)

    def log_model(self, packed: "Packed") -> None:
        """As an MLflow pyfunc around the model folder, with no pickle."""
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
        # An input example, which MLflow asks for, would put users' traffic in the store.
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            packed.write(Location.of(scratch) / _FOLDER_IN_MODEL)
            mlflow.pyfunc.save_model(
                f"{scratch}/{_MODEL_PATH}",
                loader_module="flowsift.pyfunc",
                data_path=f"{scratch}/{_FOLDER_IN_MODEL}",
                signature=mlflow.models.ModelSignature(Schema(inputs), Schema(outputs)),
                pip_requirements=[],  # flowsift is not on PyPI, where the name may be a stranger's
            )
            _store()[0].log_artifacts(self.id, f"{scratch}/{_MODEL_PATH}", _MODEL_PATH)

    def finished_children(self) -> set[str]:
        return {
            run.data.tags.get(_KEY_TAG)
            for run in _search(f"tags.`{_PARENT_TAG}` = '{self.id}'")
            if run.info.status in ("FINISHED", "FAILED")
        }


@contextmanager
def start_run(
    name: str,
    *,
    key: str | None = None,
    parent: Run | None = None,
    period: tuple[float, float] | None = None,
    failed: bool = False,
    resume_finished: bool = True,
) -> Iterator[Run]:
    """A run that gets a final status however the block ends.

    If a run with this `key` exists, it is taken up again; without `resume_finished`, only if it
    was cut off.
    """
    client, experiment = _store()
    tags = {_PROCESS_TAG: _process(os.getpid())} | ({_PARENT_TAG: parent.id} if parent else {})
    earlier = []
    if key:
        tags[_KEY_TAG] = key
        earlier = _search(f"tags.`{_KEY_TAG}` = '{key}'")
        earlier = [
            run for run in earlier if resume_finished or run.info.status in ("RUNNING", "KILLED")
        ]
    if not parent:
        _end_abandoned_runs()
    if earlier:
        run = Run(earlier[0].info.run_id)
        client.update_run(run.id, "RUNNING")
        client.set_tag(run.id, _PROCESS_TAG, tags[_PROCESS_TAG])
    else:
        run = Run(
            client.create_run(
                experiment, int((period[0] if period else time.time()) * 1000), tags, name
            ).info.run_id
        )
    status = "FAILED"
    try:
        yield run
        status = "FAILED" if failed else "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        run.flush()
        # Not `set_terminated`, which prints links on standard output when the store is a server.
        client._tracking_client.store.update_run_info(
            run.id,
            _mlflow().entities.RunStatus.from_string(status),
            int((period[1] if period else time.time()) * 1000),
            None,
        )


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


def _end_abandoned_runs() -> None:
    """A process that was killed outright could not end its runs."""
    here = _process(os.getpid()).partition(" ")[0]
    for run in _search("attributes.status = 'RUNNING'"):
        machine, _, rest = run.data.tags.get(_PROCESS_TAG, "").partition(" ")
        if machine and machine == here and not _process(int(rest.split()[0])):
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
    with _errors_named(uri), tempfile.TemporaryDirectory() as scratch:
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
    with _errors_named(name):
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
    store = [
        "--backend-store-uri",
        tracking_uri(),
        "--artifacts-destination",
        str(home() / "artifacts"),
    ]
    listen = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    return [sys.executable, "-m", "mlflow", "server", *store, *listen], dict(os.environ)
