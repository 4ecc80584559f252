"""`prepare`: store a data set; and `read`, the same rows as a DataFrame."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from flowsift.compute.arrow import pick, to_arrow
from flowsift.compute.threads import threads
from flowsift.config import Config, ConfigSource, Overrides, load_config
from flowsift.data.dataset import id_prefixes
from flowsift.data.flows.categories import category_values
from flowsift.data.sources import SourceFile, Sources, describe, find_labelled_files
from flowsift.data.store import StoredFile, discard, publish, store_file
from flowsift.errors import InputError
from flowsift.execution import connection
from flowsift.io.manifests import check_output, manifest_of
from flowsift.io.progress import bar
from flowsift.io.storage import Location, PathLike
from flowsift.workflows.settings_check import checked_config
from flowsift.workflows.training_data import read_training_data

if TYPE_CHECKING:
    import pandas as pd

_WORTH_RAY_BYTES = 4 << 30  # below this, starting Ray takes longer than it saves


def prepare(
    sources: Sources,
    output: PathLike,
    *,
    config: ConfigSource = None,
    settings: Overrides = (),
    method: str | None = None,
) -> dict[str, Any]:
    """Read, refine and label the sources into a data set. Run again, it skips finished files."""
    chosen, folder = load_config(config, settings, method=method), Location.of(output)
    check_output(folder)
    found = find_labelled_files(sources, has_rules=bool(chosen.data.labels))
    files = [file for file in found if not f"{file.location.path}/".startswith(f"{folder.path}/")]
    if not files:
        raise InputError(f"{folder}: the output cannot hold its own sources")
    chosen = checked_config(chosen, settings, "prepare", files)
    parts: dict[int, StoredFile] = {}
    with bar("Reading", len(files)) as advance:
        for place, part in _store_all(files, chosen, folder):
            parts[place] = part
            advance(files[place].location.base_name)
    try:
        summary = publish(
            folder, [parts[place] for place in sorted(parts)], chosen, describe(sources)
        )
    except InputError:
        if not manifest_of(folder, "dataset").exists():
            discard(folder, list(parts.values()))
        raise
    return summary | {
        "dataset": folder.name,
        "resumed": sum(part.was_finished for part in parts.values()),
    }


def read(
    sources: Sources,
    *,
    config: ConfigSource = None,
    settings: Overrides = (),
    method: str | None = None,
) -> "pd.DataFrame":
    """The rows that `train` would use, for the estimators: inputs, `file` and `label`."""
    data = read_training_data(
        sources, load_config(config, settings, method=method), None, settings, "read"
    ).rows
    table = data.table.drop_columns(["label", "dropped", "from_capture", "row_id"])
    for name, values in category_values(table, data.schema.columns).items():
        table = table.append_column(name, to_arrow(values))
    table = table.select(["file", *data.schema.columns]) if data.schema.columns else table
    return table.append_column("label", pick(data.classes, data.labels)).to_pandas()


def _store_all(
    files: list[SourceFile], config: Config, folder: Location
) -> Iterator[tuple[int, StoredFile]]:
    shared = config, folder, id_prefixes(files)
    is_large = (
        threads() > 1
        and len(files) > 1
        and sum(file.location.info().size or 0 for file in files) > _WORTH_RAY_BYTES
    )
    wants_ray = connection.is_configured() or is_large or (config.cluster.workers or 1) > 1
    if not wants_ray or config.cluster.workers == 1 or not all(file.kind for file in files):
        yield from enumerate(store_file(file, *shared) for file in files)
        return
    with connection.connected():
        from flowsift.execution.tasks import run_tasks

        retries = config.cluster.retries
        for place, part in run_tasks(store_file, dict(enumerate(files)), *shared, retries=retries):
            if isinstance(part, Exception):
                raise part
            yield place, part
