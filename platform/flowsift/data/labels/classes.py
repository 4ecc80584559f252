"""Classes: the spellings of one label, their numbers, and attack against benign."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

BENIGN, ATTACK = "benign", "attack"
_UNLABELLED = ("", "needmanuallabel", "no label", "nan")


def clean_label(label: str) -> str:
    """A label with plain dashes and single spaces, or "" if it says that there is none."""
    # U+FFFD is what is left of the Windows-1252 dash in the published web attack labels.
    label = " ".join(re.sub("[\ufffd\x96\u2013\u2014]", "-", label).split())
    label = re.sub(r"^(\d+)[.,]0+$", r"\1", label)
    return "" if label.casefold() in _UNLABELLED else label


def is_garbled(label: str) -> bool:
    """Whether bytes that were not UTF-8 stood in a label, other than a dash between words."""
    return "\ufffd" in re.sub("[ _]\ufffd[ _]", "", label)


def label_key(label: str) -> str:
    return clean_label(label).casefold()


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each label, the commonest of the spellings that differ from it only in case."""
    variants: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in sorted(counts.items()):
        variants[label_key(label)][clean_label(label)] += count
    return {label: variants[label_key(label)].most_common(1)[0][0] for label in counts}


def binary_label(label: str, benign: Iterable[str]) -> str:
    return ATTACK if find_benign([label], benign) is None else BENIGN


def find_benign(classes: list[str], benign: Iterable[str]) -> int | None:
    """The place of the class that means no attack."""
    names = {BENIGN, *map(label_key, benign)}
    return next((place for place, name in enumerate(classes) if label_key(name) in names), None)


def number_classes(known: list[str], arriving: list[str]) -> tuple[list[str], np.ndarray]:
    """All the classes, and each arriving one's number. New ones go last, so no number changes."""
    names, numbers = list(known), {label_key(name): number for number, name in enumerate(known)}
    for name in arriving:
        if numbers.setdefault(label_key(name), len(names)) == len(names):
            names.append(name)
    return names, np.array([numbers[label_key(name)] for name in arriving], np.int64)
