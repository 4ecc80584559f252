"""Where each setting acts: in which commands, for which method, and on which sources."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from flowsift.config import METHODS, Config, default_method
from flowsift.errors import InputError

# `train` stands for `tune` and `compare` too, and `fit` is an estimator's.
Command = Literal["sessions", "flows", "prepare", "read", "train", "evaluate", "classify", "fit"]


@dataclass(frozen=True)
class Scope:
    commands: tuple[Command, ...]
    only_for: str | None = None  # a method, or a kind of row
    kinds: tuple[str, ...] = ()  # of source file, if it acts while they are read

    def covers(self, config: Config) -> bool:
        return not config.method or self.only_for in (None, config.method, config.reads)


_LOADING: tuple[Command, ...] = ("read", "train")
_LABELLING: tuple[Command, ...] = ("prepare", *_LOADING, "evaluate")
_READING: tuple[Command, ...] = (*_LABELLING, "classify")
_LEARNING: tuple[Command, ...] = ("train", "fit")
_PREDICTING: tuple[Command, ...] = (*_LEARNING, "evaluate", "classify")
# A setting has its own entry, or else its group's.
_SCOPES = {
    "method": Scope(("prepare", *_LOADING, "fit")),
    "seed": Scope(("train",)),
    "unknown_rate": Scope(_LEARNING),
    "capture": Scope(("sessions", "flows", *_READING), None, ("capture",)),
    "capture.tcp_timeout_s": Scope(("sessions", *_READING), "sessions", ("capture",)),
    "capture.udp_timeout_s": Scope(("sessions", *_READING), "sessions", ("capture",)),
    "capture.keep_headers": Scope(("prepare", *_LOADING), "sessions", ("capture",)),
    "refine": Scope(("sessions", *_READING), "sessions", ("capture",)),
    "refine.require_handshake": Scope(("sessions", *_LABELLING), "sessions", ("capture",)),
    "mask": Scope(_LEARNING, "sessions"),
    "mask.server_name": Scope(_PREDICTING, "sessions"),
    "data": Scope(_LOADING, "flows"),
    "data.labels": Scope(_LABELLING),
    "data.label_column": Scope(_READING, None, ("table",)),
    "data.binary": Scope((*_LOADING, "evaluate")),
    "data.benign": Scope(("read", *_PREDICTING)),
    "data.dialect": Scope(("flows", *_READING), "flows", ("capture", "table")),
    "data.allow_other_meter": Scope(_READING, "flows"),
    "data.target_features": Scope(("prepare", *_LOADING), "flows", ("capture", "table")),
    "data.background": Scope((*_LOADING, "evaluate"), "sessions"),
    "data.max_rows": Scope(_LOADING),
    "split": Scope(("train",)),
    "split.validation": Scope(_LEARNING),
    "ensemble": Scope(_LEARNING, "ensemble"),
    "ensemble.context": Scope(_PREDICTING, "ensemble"),
    "ensemble.unknown_by": Scope(_PREDICTING, "ensemble"),
    "elm": Scope(_LEARNING, "elm"),
    "cluster": Scope(("train",)),
    "cluster.workers": Scope(("prepare", "train")),
    "cluster.retries": Scope(("prepare", "train")),
}


def scope_of(name: str) -> Scope:
    return _SCOPES.get(name) or _SCOPES[name.partition(".")[0]]


def check_scope(
    names: Iterable[str],
    config: Config,
    command: Command,
    kinds: Collection[str | None] = (None,),
    origin: str = "settings",
) -> None:
    """Refuse the first of these settings that would have no effect."""
    for name in names:
        if reason := why_idle(name, config, command, kinds):
            raise InputError(f"{origin}: {name} has no effect {reason}")


def why_idle(name: str, config: Config, command: Command, kinds: Collection[str | None]) -> str:
    """Why a setting has no effect, or "". A stream, of kind None, may hold anything."""
    scope = scope_of(name)
    if command not in scope.commands:
        return f"in `{command}`. It acts in: {', '.join(scope.commands)}."
    if command in ("sessions", "flows"):  # which read captures, for no method
        return ""
    if scope.only_for and not scope.covers(config):
        other = scope.only_for if scope.only_for in METHODS else default_method(scope.only_for)
        return f"with the {config.method} method, only with the {other} method"
    if scope.kinds and {*scope.kinds, "dataset", None}.isdisjoint(kinds):
        return f"on these sources, only while a {' or '.join(scope.kinds)} is read"
    # The ELM also sets its threshold by the benign class, and sums up the others.
    is_alarm = config.reads != "sessions" and command in (*_LEARNING, "classify")
    if name == "data.benign" and not is_alarm and (command == "classify" or not config.data.binary):
        return "here without data.binary"
    return ""
