"""Loads sources for the workflows that learn."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from flowsift.config import Config, Overrides, as_mapping
from flowsift.data.background import Background
from flowsift.data.dataset import Dataset, collect
from flowsift.data.labelled import Census, check_rules, id_prefixes, read_labelled
from flowsift.data.partition import Partition, partition, tidy
from flowsift.data.reading import Rows
from flowsift.data.sources import SourceFile, Sources, describe, find_files, find_labelled_files
from flowsift.errors import InputError
from flowsift.progress import bar
from flowsift.scope import Command, check_method
from flowsift.workflows.settling import settled

NO_TEST = "none"
_BATCH_ROWS = 100_000


@dataclass
class Loaded:
    config: Config  # with the method settled
    data: Dataset  # every usable row of the sources, once
    census: Census
    background: Background
    supplied_test: Dataset | None
    kinds: set[str | None]  # of the source files

    def split(self, test: Sources | None) -> Partition:
        return partition(
            self.data, self.config, self.census, test=self.supplied_test or test is None
        )


def load(
    sources: Sources,
    config: Config,
    test: Sources | None = None,
    settings: Overrides = (),
    command: Command = "train",
) -> Loaded:
    """`settings` are those of `config` that were given one by one, each of which must act."""
    files = find_labelled_files(sources, has_rules=bool(config.data.labels))
    census, origin = Census(), describe(sources)
    test_files = [] if test is None or test in (NO_TEST, [NO_TEST]) else find_files(test)
    if test is not None and "split.test" in as_mapping(settings):
        raise InputError("settings: split.test has no effect with --test")
    config = settled(config, settings, command, files, test_files)
    data = _collect(files, config, census, None)
    if data is None or not test_files:
        check_rules(config, census, every_rule=True)
    census.check(origin, every_class=True)
    assert data is not None
    check_method(config, data.dialect is not None, origin)
    config = config.updated({"method": "elm" if data.dialect else "ensemble"})
    supplied = None
    if test and test_files:
        both = Census()
        supplied = _collect(test_files, config, both, data)
        both.check(describe(test), every_class=False)
        both.add(census)
        check_rules(config, both, every_rule=True)
    data, background = tidy(data, config, census, origin)
    supplied = background.settle(supplied, Census()) if supplied else None
    return Loaded(config, data, census, background, supplied, {file.kind for file in files})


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
    files: list[SourceFile], config: Config, census: Census, like: Dataset | None
) -> Dataset | None:
    prefixes = id_prefixes(files)

    def parts() -> Iterator[Rows]:
        dialect = like.dialect if like else None
        with bar("Reading", len(files)) as advance:
            for file in files:
                for rows in read_labelled(
                    file, config, dialect, census, prefixes[file.location.path]
                ):
                    dialect = dialect or rows.dialect
                    yield rows
                advance(file.location.base_name)

    return collect(parts(), config, census, like)
