"""The errors that flowsift raises on purpose."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from flowsift.redaction import is_ambiguous, redact


class InputError(ValueError):
    """A file, setting or request that cannot be used. The message names it and the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class LimitError(InputError):
    """Input past a stated limit."""


def cause_of(error: BaseException) -> str:
    """Any error in one short line."""
    text = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.errno and error.filename:
        text = f"{error.filename}: {os.strerror(error.errno)}"
    return " ".join(redact(text).split())[:400]


@contextmanager
def file_errors_named(name: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # no fault: the reader has seen enough
        raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"{name}: {cause}") from error


def check_uri(uri: str) -> None:
    if is_ambiguous(uri):
        raise InputError(
            f"{uri}: it is unclear where the password ends. In a password write / as %2F, ? as %3F"
            " and # as %23, and in a password or a path write @ as %40."
        )


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or all of them if none is near."""
    names = list(choices)
    nearest = get_close_matches(word, names, n=1, cutoff=0.6 if len(names) < 16 else 0)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
