"""Reads sources into the rows that `train`, `tune` and `compare` learn from."""

from dataclasses import dataclass

from flowsift.config import Config, Overrides, as_mapping
from flowsift.config_scope import Command
from flowsift.data.background import Background
from flowsift.data.counts import RowCounts
from flowsift.data.dataset import Dataset, check_rules
from flowsift.data.labelled_rows import LabelledRows, collect
from flowsift.data.sources import Sources, describe, find_files, find_labelled_files
from flowsift.data.splits import Split, split_rows, without_repeats_and_background
from flowsift.errors import InputError
from flowsift.workflows.settings_check import checked_config

NO_TEST = "none"


@dataclass
class TrainingData:
    config: Config  # with the method chosen
    rows: LabelledRows  # every usable row of the sources, once
    test: LabelledRows | bool  # supplied rows, or whether to hold some out
    counts: RowCounts
    background: Background
    kinds: set[str | None]  # of the source files

    def split(self) -> Split:
        return split_rows(self.rows, self.config, self.counts, test=self.test)


def read_training_data(
    sources: Sources,
    config: Config,
    test: Sources | None = None,
    settings: Overrides = (),
    command: Command = "train",
) -> TrainingData:
    """`settings` are those of `config` that were given one by one, each of which must act."""
    files = find_labelled_files(sources, has_rules=bool(config.data.labels))
    test_files = [] if test is None or test in (NO_TEST, [NO_TEST]) else find_files(test)
    if test is not None and "split.test" in as_mapping(settings):
        raise InputError("settings: split.test has no effect with --test")
    config = checked_config(config, settings, command, files, test_files)
    counts, origin = RowCounts(), describe(sources)
    rows = collect(Dataset(files, config, counts=counts))
    if rows is None or not test_files:
        check_rules(config, counts, every_rule=True)
    counts.check(origin, every_class=True)
    assert rows is not None
    config, supplied = config.for_rows(rows.schema.kind, origin), None
    if test and test_files:
        others = Dataset(test_files, config, rows.schema.dialect)
        supplied = collect(others, like=rows)
        others.counts.check(describe(test), every_class=False)
        others.counts.add(counts)
        check_rules(config, others.counts, every_rule=True)
    rows, background = without_repeats_and_background(rows, config, counts, origin)
    tested = background.treat(supplied, RowCounts()) if supplied else test is None
    return TrainingData(config, rows, tested, counts, background, {file.kind for file in files})
