"""Loads sources for the workflows that learn."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from flowsift.config import Config
from flowsift.data.background import Background
from flowsift.data.dataset import Dataset, collect
from flowsift.data.labelled import Census, read_labelled
from flowsift.data.partition import Partition, partition, tidy
from flowsift.data.reading import Rows
from flowsift.data.sources import SourceFile, Sources, describe, find_files, find_labelled_files
from flowsift.errors import InputError
from flowsift.progress import bar

NO_TEST = "none"
_BATCH_ROWS = 100_000


@dataclass
class Loaded:
    config: Config  # with the method settled
    data: Dataset  # every usable row of the sources, once
    census: Census
    background: Background
    supplied_test: Dataset | None

    def split(self, test: Sources | None) -> Partition:
        return partition(
            self.data, self.config, self.census, test=self.supplied_test or test is None
        )


def load(sources: Sources, config: Config, test: Sources | None = None) -> Loaded:
    files, census, origin = find_labelled_files(sources), Census(), describe(sources)
    config = _as_prepared(files, config)
    data = _collect(files, config, census, origin, None)
    method = "elm" if data.dialect else "ensemble"
    if config.method not in (None, method):
        needs = "captures or flow tables" if config.method == "elm" else "captures or payload rows"
        raise InputError(f"{origin}: the {config.method} method needs {needs}")
    config = config.updated({"method": method})
    data, background = tidy(data, config, census, origin)
    supplied = None
    if test is not None and test not in (NO_TEST, [NO_TEST]):
        supplied = background.settle(
            _collect(find_files(test), config, Census(), describe(test), data), Census()
        )
    return Loaded(config, data, census, background, supplied)


def in_batches(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small tables joined into large ones."""
    waiting: list[pa.Table] = []
    for table in tables:
        if waiting and (sum(map(len, waiting)) >= _BATCH_ROWS or table.schema != waiting[0].schema):
            yield pa.concat_tables(waiting).combine_chunks()
            waiting = []
        waiting.append(table)
    if waiting:
        yield pa.concat_tables(waiting).combine_chunks()


def _collect(
    files: list[SourceFile], config: Config, census: Census, origin: str, like: Dataset | None
) -> Dataset:
    def parts() -> Iterator[Rows]:
        dialect = like.dialect if like else None
        with bar("Reading", len(files)) as advance:
            for file in files:
                for rows in read_labelled(file, config, dialect, census):
                    dialect = dialect or rows.dialect
                    yield rows
                advance(file.location.base_name)

    data = collect(parts(), config, census, like)
    census.check(origin, every_class=like is None)
    assert data is not None
    return data


def _as_prepared(files: list[SourceFile], config: Config) -> Config:
    """A model must read captures as its data set's were read."""
    from flowsift.data.stored import stored_capture_settings

    stored = next((file.location for file in files if file.kind == "dataset"), None)
    if stored is None:
        return config
    settings = stored_capture_settings(stored)
    if config.capture not in (Config().capture, Config().updated({"capture": settings}).capture):
        raise InputError(
            f"{stored}: it was prepared with other capture settings. Prepare it again to change"
            " them."
        )
    return config.updated({"capture": settings})
