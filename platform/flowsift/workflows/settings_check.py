"""Holds the settings against the sources, so that none is ignored in silence."""

import json
import logging
from collections.abc import Collection, Sequence
from typing import Any

from flowsift.config import METHODS, Config, Overrides, as_mapping, flatten
from flowsift.config_scope import Command, check_scope, scope_of, why_idle
from flowsift.data.readers.files import kind_of_rows
from flowsift.data.readers.shards import StoredDataset
from flowsift.data.sources import SourceFile
from flowsift.errors import InputError

_INHERITED = ("capture.", "refine.")
_OF_ROWS = (*_INHERITED, "data.")

log = logging.getLogger(__name__)


def checked_config(
    config: Config,
    settings: Overrides,
    command: Command,
    files: Sequence[SourceFile],
    test_files: Sequence[SourceFile] = (),
) -> Config:
    """`config`, reading captures as the data sets among `files` were read.

    Each of `settings` must act. A file of settings may also serve other commands and sources.
    """
    first, given, chosen = files[0], as_mapping(settings), config
    if kind := kind_of_rows(first, config):
        chosen = config.for_rows(kind, first.location.name)
    kinds = {file.kind for file in (*files, *test_files)}
    defaults = flatten(Config().model_dump())
    for name, value in config.stated().items():
        # Whoever names the method may keep one list of settings for both.
        is_spare = bool(config.method) and command == "train" and name.partition(".")[0] in METHODS
        if name in given and not is_spare:
            check_scope([name], chosen, command, kinds)
        elif reason := why_idle(name, chosen, command, kinds):
            is_for_here = name.startswith(_OF_ROWS) and command in scope_of(name).commands
            if name in given or (is_for_here and value != defaults[name]):
                log.warning("%s has no effect %s", name, reason)
    check_prepared(chosen, config.stated(), given, [*files, *test_files])
    for file in files:
        if file.kind == "dataset":
            stored = StoredDataset.open(file.location).settings.items()
            inherited = {name: value for name, value in stored if name.startswith(_INHERITED)}
            # Two data sets must agree with each other too.
            check_prepared(chosen, inherited.keys() & chosen.stated(), (), [file])
            config, chosen = config.updated(inherited), chosen.updated(inherited)
    return config


def check_prepared(
    config: Config, stated: Collection[str], given: Collection[str], files: Sequence[SourceFile]
) -> None:
    """Refuse to read a data set otherwise than it was prepared.

    Where it does not record a setting, one that is `given` is refused, and a file's is believed.
    """
    values: dict[str, Any] = flatten(config.model_dump())
    kinds = {file.kind for file in files}
    for folder in (file.location for file in files if file.kind == "dataset"):
        stored = StoredDataset.open(folder).settings
        for name in stated:
            scope = scope_of(name)
            if not scope.kinds or not scope.covers(config):
                continue
            if not name.startswith(_INHERITED) and not kinds.isdisjoint(scope.kinds):
                continue  # it describes the files beside the data set
            if name in stored and stored[name] != values[name]:
                raise InputError(
                    f"{folder}: it was prepared with {name}={json.dumps(stored[name])}. Prepare it"
                    " again to change that."
                )
            if name not in stored and name in given:
                raise InputError(f"{folder}: {name} acts when it is prepared. Prepare it again.")
