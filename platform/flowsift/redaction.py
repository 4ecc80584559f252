"""Keeps the keys, passwords and tokens that a URI may carry out of all that is shown or stored."""

import re
from typing import Any

_URI = re.compile(
    r"""(?: (?<=://) | (?<=:/)(?=[^/@\s]*:) )  # after a scheme, to which pathlib leaves one slash
    ( [^/?\s]*[:@][^?\s]*  # a place that may start with a password
    | (?:(?!://)[^?\s])* )  # or one that does not, up to any next URI
    ( \?\S* )?  # the query""",
    re.VERBOSE,
)
_PUNCTUATION = ":,.'\")]"


def redact(value: Any) -> Any:
    """Text, or lists and dicts of it, with each URI's user, password and query left out."""
    if isinstance(value, str):
        return _URI.sub(_public_part, value)
    if isinstance(value, dict):
        return {key: redact(each) for key, each in value.items()}
    return [redact(each) for each in value] if isinstance(value, list) else value


def is_ambiguous(uri: str) -> bool:
    """Whether a parser would take part of the password for a host or a path, and quote it."""
    return bool(re.search("[/?#]", _credentials(uri.partition("://")[2])))


def _credentials(rest: str) -> str:
    """Up to the last `@`, since a secret may hold both `@` and `/`."""
    return rest[: rest.rfind("@") + 1] if re.match("[^/?]*[:@]", rest) else ""


def _public_part(uri: re.Match[str]) -> str:
    place, query = uri.groups("")
    return place[len(_credentials(uri[0])) :] + query[len(query.rstrip(_PUNCTUATION)) :]
