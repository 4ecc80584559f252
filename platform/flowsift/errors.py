"""The errors that flowsift raises on purpose, and keeping URIs' secrets out of all messages."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

_URI = re.compile(
    r"""(?: (?<=://) | (?<=:/)(?=[^/@\s]*:) )  # after a scheme, to which pathlib leaves one slash
    ( [^/?\s]*[:@][^?\s]*  # a place that may start with a password
    | (?:(?!://)[^?\s])* )  # or one that does not, up to any next URI
    ( \?\S* )?  # the query""",
    re.VERBOSE,
)
_PUNCTUATION = ":,.'\")]"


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
    if _is_ambiguous(uri):
        raise InputError(
            f"{uri}: it is unclear where the password ends. In a password write / as %2F, ? as %3F"
            " and # as %23, and in a password or a path write @ as %40."
        )


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or all of them if none is near."""
    names = list(choices)
    nearest = get_close_matches(word, names, n=1, cutoff=0.6 if len(names) < 16 else 0)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


def redact(value: Any) -> Any:
    """Text, or lists and dicts of it, with each URI's user, password and query left out."""
    if isinstance(value, str):
        return _URI.sub(_public_part, value)
    if isinstance(value, dict):
        return {key: redact(each) for key, each in value.items()}
    return [redact(each) for each in value] if isinstance(value, list) else value


def _is_ambiguous(uri: str) -> bool:
    """Whether a parser would take part of the password for a host or a path, and quote it."""
    return bool(re.search("[/?#]", _credentials(uri.partition("://")[2])))


def _credentials(rest: str) -> str:
    """Up to the last `@`, since a secret may hold both `@` and `/`."""
    return rest[: rest.rfind("@") + 1] if re.match("[^/?]*[:@]", rest) else ""


def _public_part(uri: re.Match[str]) -> str:
    place, query = uri.groups("")
    return place[len(_credentials(uri[0])) :] + query[len(query.rstrip(_PUNCTUATION)) :]
