"""The linear experts go on knowing an application whose phone was upgraded."""

import numpy as np
import pytest

from flowsift.data.sessions.views import Sessions
from flowsift.experts import create
from flowsift.experts.bag import class_specificity
from flowsift.experts.ngrams import tls_libraries

RANDOM = np.random.default_rng(0)
LABELS = np.arange(200) % 2


def trained(kind, sessions):
    expert = create(kind, 2, None)
    expert.state = expert.fit(sessions, LABELS, 0)
    return expert


def handshakes(*parts):
    """Rows that take turns among some (cipher suites, extensions, server's reply)."""
    made = Sessions.made_up(len(LABELS))
    for row in range(len(made)):
        suites, extensions, reply = parts[row % len(parts)]
        body = b"\x01" + bytes(38) + len(suites).to_bytes(2) + suites + extensions
        content = b"\x16\x03\x01" + len(body).to_bytes(2) + body + reply
        made.payload[row] = np.frombuffer(content.ljust(784, b"\0"), np.uint8)
    return made


def test_a_new_library_s_likeness_to_another_app_s_does_not_decide():
    first, second = ((RANDOM.bytes(20), RANDOM.bytes(400), RANDOM.bytes(60)) for _ in range(2))
    expert = trained("ngrams", handshakes(first, second))
    upgraded = handshakes((RANDOM.bytes(20), second[1], first[2]))
    before = upgraded.payload.copy()
    assert (expert.scores(upgraded).argmax(axis=1) == 0).all()
    assert (upgraded.payload == before).all()
    assert (expert.scores(handshakes((*second[:2], first[2]))).argmax(axis=1) == 1).all()


def test_grease_does_not_make_a_library_new():
    suites = (b"\x2a\x2a\x13\x01", b"\xfa\xfa\x13\x01", b"\x2a\x2a\x13\x02")
    one, same, other = tls_libraries(handshakes(*((each, b"", b"") for each in suites)))[:3]
    assert 0 != one == same != other and not tls_libraries(Sessions.made_up(1)).any()


def test_a_request_that_grew_by_some_bytes_is_still_known():
    sessions = Sessions.made_up(len(LABELS))
    sessions.sizes[:] = 0
    # The two classes share a power of two and a multiple of 64 before the change, and after it.
    sessions.sizes[:, 0] = np.where(LABELS, 1030, 1075)
    expert = trained("sizes", sessions)
    assert sessions.sizes[:2, 0].tolist() == [1075, 1030]
    sessions.sizes[:, 0] += 9
    assert (expert.scores(sessions).argmax(axis=1) == LABELS).all()


def test_a_token_that_every_class_holds_counts_least():
    """Token 0 is in every row, 1 in the large class, 2 in the small one, and 3 in none."""
    labels = np.repeat([0, 1], [900, 100])
    rows = np.c_[labels * 0, labels + 1].ravel(), np.arange(0, 2001, 2)
    assert class_specificity(rows, labels, 4, 2) == pytest.approx([0.1, 1.1, 1.1, 0.1], abs=0.02)
