"""Where each setting acts: in which commands, for which method, and on which sources."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from flowsift.config import Config, Method
from flowsift.errors import InputError

# `train` stands for `tune` and `compare` too, and `fit` is an estimator's.
Command = Literal["sessions", "flows", "prepare", "read", "train", "evaluate", "classify", "fit"]


@dataclass(frozen=True)
class Scope:
    commands: tuple[Command, ...]
    method: Method | None = None  # None for both
    kinds: tuple[str, ...] = ()  # of source file, if it acts while they are read


_LOADING: tuple[Command, ...] = ("read", "train")
_LABELLING: tuple[Command, ...] = ("prepare", *_LOADING, "evaluate")
_READING: tuple[Command, ...] = (*_LABELLING, "classify")
_LEARNING: tuple[Command, ...] = ("train", "fit")
_JUDGING: tuple[Command, ...] = (*_LEARNING, "evaluate", "classify")
# A setting has its own entry, or else its group's.
_SCOPES = {
    "method": Scope(("prepare", *_LOADING, "fit")),
    "seed": Scope(("train",)),
    "unknown_rate": Scope(_LEARNING),
    "capture": Scope(("sessions", "flows", *_READING), None, ("capture",)),
    "capture.tcp_timeout_s": Scope(("sessions", *_READING), "ensemble", ("capture",)),
    "capture.udp_timeout_s": Scope(("sessions", *_READING), "ensemble", ("capture",)),
    "capture.keep_headers": Scope(("prepare", *_LOADING), "ensemble", ("capture",)),
    "refine": Scope(("sessions", *_READING), "ensemble", ("capture",)),
    "refine.require_handshake": Scope(("sessions", *_LABELLING), "ensemble", ("capture",)),
    "mask": Scope(_LEARNING, "ensemble"),
    "mask.server_name": Scope(_JUDGING, "ensemble"),
    "data": Scope(_LOADING, "elm"),
    "data.labels": Scope(_LABELLING),
    "data.label_column": Scope(_READING, "elm", ("table",)),
    "data.binary": Scope((*_LOADING, "evaluate")),
    "data.benign": Scope(("read", *_JUDGING)),
    "data.dialect": Scope(("flows", *_READING), "elm", ("capture", "table")),
    "data.allow_other_meter": Scope(_READING, "elm"),
    "data.background": Scope((*_LOADING, "evaluate"), "ensemble"),
    "data.max_rows": Scope(_LOADING),
    "split": Scope(("train",)),
    "split.validation": Scope(_LEARNING),
    "ensemble": Scope(_LEARNING, "ensemble"),
    "ensemble.unknown_by": Scope(_JUDGING, "ensemble"),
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
    if scope.method and config.method not in (None, scope.method):
        return f"with the {config.method} method, only with the {scope.method} method"
    if scope.kinds and {*scope.kinds, "dataset", None}.isdisjoint(kinds):
        return f"on these sources, only while a {' or '.join(scope.kinds)} is read"
    # The ELM also sets its threshold by the benign class, and sums up the others.
    is_alarm = config.method != "ensemble" and command in (*_LEARNING, "classify")
    if name == "data.benign" and not is_alarm and (command == "classify" or not config.data.binary):
        return "here without data.binary"
    return ""


def check_method(config: Config, has_flows: bool, origin: str) -> None:
    if config.method == ("ensemble" if has_flows else "elm"):
        needs = "captures or payload rows" if has_flows else "captures or flow tables"
        raise InputError(f"{origin}: the {config.method} method needs {needs}")
