"""Class names: spellings of one label, and folding to attack against benign."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

BENIGN, ATTACK = "benign", "attack"
_UNLABELLED = ("", "needmanuallabel", "no label", "nan")


def tidy(label: str) -> str:
    """A label with plain dashes and single spaces, or "" if it says that there is none."""
    # U+FFFD is what is left of the Windows-1252 dash in the published web attack labels.
    label = " ".join(re.sub("[\ufffd\x96\u2013\u2014]", "-", label).split())
    label = re.sub(r"^(\d+)[.,]0+$", r"\1", label)
    return "" if label.casefold() in _UNLABELLED else label


def is_garbled(label: str) -> bool:
    """Whether bytes that were not UTF-8 stood in a label, other than a dash between words."""
    return "\ufffd" in re.sub("[ _]\ufffd[ _]", "", label)


def key(label: str) -> str:
    return tidy(label).casefold()


def spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each label, the commonest of the spellings that differ from it only in case."""
    variants: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in sorted(counts.items()):
        variants[key(label)][tidy(label)] += count
    return {label: variants[key(label)].most_common(1)[0][0] for label in counts}


def fold(label: str, benign: Iterable[str]) -> str:
    return ATTACK if find_benign([label], benign) is None else BENIGN


def find_benign(classes: list[str], benign: Iterable[str]) -> int | None:
    """The place of the class that means no attack."""
    names = {BENIGN, *map(key, benign)}
    return next((place for place, name in enumerate(classes) if key(name) in names), None)
