"""A linear model on hashes of the server name and of its domain.

Its tokens confirm a guessed name, but unlike letter n-grams they cannot be chained to spell one.
"""

import numpy as np

from flowsift.compute.kernels import kernel, mix
from flowsift.data.masks.names import domain_start, name_hash
from flowsift.data.masks.spans import is_digit
from flowsift.data.sessions.views import NAME_BYTES
from flowsift.experts import Sessions, register
from flowsift.experts.bag import BagExpert, Tokens, token, token_buffers

LETTER_GRAMS = "letter_grams"  # marks the state of a model before format 4, which used them


def name_tokens(sessions: Sessions, *, letter_grams: bool = False) -> Tokens:
    tokens = token_buffers(len(sessions), 3 * NAME_BYTES if letter_grams else 4)
    (_spell if letter_grams else _hash)(sessions.names, *tokens)
    return tokens


@register("name")
class ServerName(BagExpert):
    reads = "names"
    cost_us = 0.3

    def tokens(self, sessions: Sessions) -> Tokens:
        return name_tokens(sessions, letter_grams=LETTER_GRAMS in self.state)


@kernel
def _hash(names: np.ndarray, tokens: np.ndarray, starts: np.ndarray) -> None:
    """The name; the name without digits, which number its servers; and the domain, twice."""
    at = 0
    for row in range(len(names)):
        name, length, unnumbered = names[row], 0, 1
        while length < NAME_BYTES and name[length]:
            if not is_digit(name[length]):
                unnumbered = mix(unnumbered, name[length])
            length += 1
        if length:
            domain = name_hash(name, domain_start(name, 0, length), length)
            tokens[at] = token(15, name_hash(name, 0, length))
            tokens[at + 1] = token(16, unnumbered)
            tokens[at + 2], tokens[at + 3] = token(17, domain), token(18, domain)
            at += 4
        starts[row + 1] = at


@kernel
def _spell(names: np.ndarray, tokens: np.ndarray, starts: np.ndarray) -> None:
    at = 0
    for row in range(len(names)):
        name, gram, suffix = names[row], 0, 0
        for place in range(NAME_BYTES - 1, -1, -1):
            if name[place]:
                gram, suffix = (gram << 8 | name[place]) & 0xFFFFFFFFFF, mix(suffix, name[place])
                tokens[at], tokens[at + 1] = token(6, gram & 0xFFFFFF), token(7, gram)
                tokens[at + 2] = token(8, suffix)
                at += 3 if place == 0 or name[place - 1] == 46 else 2
        starts[row + 1] = at
