"""Finds models by their `runs:/` and `models:/` URIs, and registers them."""

import tempfile
import time

from flowsift.errors import InputError
from flowsift.io.storage import Location
from flowsift.models.store import PackedModel
from flowsift.tracking.failures import StepFailures
from flowsift.tracking.packaging import FOLDER_IN_MODEL, MODEL_PATH, save_pyfunc
from flowsift.tracking.runs import Run
from flowsift.tracking.store import (
    client,
    errors_named,
    import_mlflow,
    open_store,
    store_errors_named,
    tracking_uri,
)

URI_SCHEMES = ("runs:/", "models:/")


def current_source(uri: str) -> str:
    """Where a `runs:/` or `models:/` URI points now."""
    if not uri.startswith("models:/"):
        return uri
    store, reference = client(), uri.removeprefix("models:/").strip("/")
    with errors_named(uri):
        if "@" in reference:
            return str(store.get_model_version_by_alias(*reference.rsplit("@", 1)).source)
        name, _, version = reference.partition("/")
        if version in ("", "latest"):
            latest = store.get_registered_model(name).latest_versions
            version = max((each.version for each in latest), key=int, default="1")
        return str(store.get_model_version(name, version).source)


def fetch_model(uri: str) -> PackedModel:
    source = current_source(uri)
    with tempfile.TemporaryDirectory() as scratch, errors_named(uri):
        open_store()
        if source.startswith("runs:/"):
            run_id, _, path = source.removeprefix("runs:/").strip("/").partition("/")
            local = client().download_artifacts(run_id, path or MODEL_PATH, scratch)
        else:
            local = import_mlflow().artifacts.download_artifacts(
                source, dst_path=scratch, tracking_uri=tracking_uri()
            )
        folder = Location.of(local) / "data" / FOLDER_IN_MODEL
        return PackedModel.read(Location(folder.filesystem, folder.path, uri))


def holds_model(run_id: str | None, packed: PackedModel) -> bool:
    try:
        return fetch_model(f"runs:/{run_id}").manifest["sha256"] == packed.manifest["sha256"]
    except InputError:
        return False


def store_model(name: str, packed: PackedModel) -> str:
    """Put a model in a new run of its own. Returns the run's id."""
    client, experiment = open_store()
    with store_errors_named(), tempfile.TemporaryDirectory() as scratch:
        save_pyfunc(packed, scratch)
        run = Run(StepFailures(), client.create_run(experiment, run_name=name).info.run_id)
        status = "FAILED"
        try:
            client.log_artifacts(run.id, f"{scratch}/{MODEL_PATH}", MODEL_PATH)
            status = "FINISHED"
        finally:
            run.end(status, time.time())
    return str(run.id)


def register_run(run_id: str, name: str, alias: str | None) -> str:
    """Add a run's model to the registry. Returns its version."""
    store = client()
    with errors_named(f"{name}, in the MLflow store at {tracking_uri()}"):
        if all(model.name != name for model in store.search_registered_models(max_results=1000)):
            store.create_registered_model(name)
        source = f"{store.get_run(run_id).info.artifact_uri}/{MODEL_PATH}"
        version = store.create_model_version(name, source, run_id).version
        if alias:
            store.set_registered_model_alias(name, alias, version)
    return str(version)
