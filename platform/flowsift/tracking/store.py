"""Opens the MLflow store, quietly and without phoning home."""

import functools
import logging
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from flowsift.config import home
from flowsift.errors import InputError, cause_of, check_uri
from flowsift.io.storage import Location

EXPERIMENT = "flowsift"
_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # it logs a traceback for errors that it also raises
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


def import_mlflow() -> Any:
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    import mlflow

    logging.getLogger("alembic").setLevel(logging.WARNING)
    return mlflow


@contextmanager
def errors_named(subject: str) -> Iterator[None]:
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


def store_errors_named() -> AbstractContextManager[None]:
    return errors_named(f"the MLflow store at {tracking_uri()}")


@functools.cache
def _open_store(uri: str, folder: Path) -> tuple[Any, str]:
    from filelock import FileLock

    if uri.startswith("http"):
        check_uri(uri)
    with store_errors_named(), ExitStack() as stack:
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
    mlflow = import_mlflow()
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


def open_store() -> tuple[Any, str]:
    """MLflow's client, and the experiment's id."""
    return _open_store(tracking_uri(), home())


def client() -> Any:
    return open_store()[0]


def search_runs(condition: str) -> list[Any]:
    client, experiment = open_store()
    return list(client.search_runs([experiment], condition, max_results=50_000))


def ui_command(port: int) -> tuple[list[str], dict[str, str]]:
    """The command and environment that serve MLflow's UI for our store on loopback."""
    open_store()
    store = ["--artifacts-destination", str(home() / "artifacts")]
    listen = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    # Not an argument, which every user of the machine could read, password and all.
    environment = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(),
        "MLFLOW_LOGGING_LEVEL": "ERROR",
    }
    return [sys.executable, "-m", "mlflow", "server", *store, *listen], environment
