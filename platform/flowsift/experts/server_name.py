"""A linear model on the server name: its letter n-grams and its parent domains."""

import numpy as np

from flowsift.capture.compiled import kernel, mix
from flowsift.data.views import NAME_BYTES
from flowsift.experts import Sessions, register
from flowsift.experts.bag import BagExpert, Tokens, token, token_buffers


def name_tokens(sessions: Sessions) -> Tokens:
    tokens = token_buffers(len(sessions), 3 * NAME_BYTES)
    _tokenize(sessions.names, *tokens)
    return tokens


@register("name")
class ServerName(BagExpert):
    reads = "names"
    cost_us = 0.3

    def tokens(self, sessions: Sessions) -> Tokens:
        return name_tokens(sessions)


@kernel
def _tokenize(names: np.ndarray, tokens: np.ndarray, starts: np.ndarray) -> None:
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
