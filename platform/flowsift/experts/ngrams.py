"""A linear model on the payload's 4-grams and its first bytes by position."""

import numpy as np

from flowsift.capture.compiled import kernel
from flowsift.capture.segments import PAYLOAD_BYTES
from flowsift.experts import Sessions, register
from flowsift.experts.bag import BagExpert, Tokens, token, token_buffers

_POSITIONED = 32
_ONE_IN = 2  # neighbouring 4-grams say much the same, so only those with some hashes are kept


def byte_tokens(sessions: Sessions) -> Tokens:
    tokens = token_buffers(len(sessions), PAYLOAD_BYTES + _POSITIONED)
    _tokenize(sessions.payload, sessions.length, *tokens)
    return tokens


@register("ngrams")
class Ngrams(BagExpert):
    cost_us = 3.0

    def tokens(self, sessions: Sessions) -> Tokens:
        return byte_tokens(sessions)


@kernel
def _tokenize(
    payload: np.ndarray, lengths: np.ndarray, tokens: np.ndarray, starts: np.ndarray
) -> None:
    at = np.uint64(0)
    for row in range(len(payload)):
        data, length, gram = payload[row], lengths[row], 0
        for place in range(min(length, _POSITIONED)):
            tokens[at] = token(1, place << 8 | data[place])
            at += np.uint64(1)
        tokens[at] = token(2, length)
        at += np.uint64(1)
        for place in range(length):
            gram = (gram << 8 | data[place]) & 0xFFFFFFFF
            tokens[at] = hashed = token(3, gram)
            at += np.uint64((gram != 0) & ((hashed >> 24) % _ONE_IN == 0) & (place >= 3))
        starts[row + 1] = at
