"""The errors that flowsift raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A file, setting or request that cannot be used. The message names it and the cause."""


class LimitError(InputError):
    """Input past a stated limit."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or all of them if none is near."""
    names = list(choices)
    nearest = get_close_matches(word, names, n=1, cutoff=0.6 if len(names) < 16 else 0)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
