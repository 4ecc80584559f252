"""`register` and `ui`: MLflow's model registry and its pages."""

import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flowsift.errors import InputError
from flowsift.io.ports import check_free
from flowsift.io.storage import PathLike
from flowsift.tracking.registry import holds_model, register_run, store_model
from flowsift.tracking.store import tracking_uri, ui_command
from flowsift.workflows.models import fetch


def register(model: PathLike, name: str, *, alias: str | None = None) -> dict[str, Any]:
    """Add a model to the registry, so that `models:/NAME@ALIAS` names it."""
    packed = fetch(model)
    run_id = packed.manifest["training"].get("run_id")
    if not holds_model(run_id, packed):  # it was trained against another store
        run_id = store_model(name, packed)
    version = register_run(run_id, name, alias)
    uri = f"models:/{name}@{alias}" if alias else f"models:/{name}/{version}"
    return {"name": name, "version": version, "uri": uri}


def ui(
    port: int = 5000, *, on_start: Callable[[dict[str, Any]], None] = lambda started: None
) -> None:
    """Serve MLflow's UI on loopback until interrupted."""
    if tracking_uri().startswith(("http:", "https:")):
        raise InputError(
            "MLFLOW_TRACKING_URI names a server, which has its own UI: open that address"
        )
    check_free("127.0.0.1", port)
    command, environment = ui_command(port)
    on_start({"url": f"http://127.0.0.1:{port}"})
    with subprocess.Popen(command, env=environment, stdout=2, start_new_session=True) as server:
        try:
            if server.wait():
                raise InputError(f"MLflow's server stopped with status {server.returncode}")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
