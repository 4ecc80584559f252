"""Tells a capture that lacks one direction from one whose packets merely went unanswered."""

import numpy as np

from flowsift.capture.record import ACK, RST, SYN
from flowsift.capture.segments import PLAUSIBLE_ACK, distance
from flowsift.compute.kernels import Record, kernel

# What a record needs for `note_replies`. `replies` is above 0 if a sender must have had some.
REPLY_FIELDS = [("replies", "i4"), ("syn_seq", "u4"), ("last_ack", "u4"), ("has_syn", "?")]
_PARTLY, _WHOLLY = 0.2, 0.9  # shares of the conversations that had replies


class Directions:
    """Counts the conversations whose replies were captured, and those whose replies were not."""

    def __init__(self) -> None:
        self._whole = self._halves = 0

    def add(self, packets: np.ndarray, replies: np.ndarray) -> np.ndarray:
        """Count rows by their packets each way. Returns which of them lack a direction."""
        is_single = (packets[:, 0] == 0) | (packets[:, 1] == 0)
        is_half = is_single & (replies > 0)
        self._whole += int(np.count_nonzero(~is_single))
        self._halves += int(np.count_nonzero(is_half))
        return is_single if self._share >= _WHOLLY else is_half & (self._share >= _PARTLY)

    def notice(self) -> str | None:
        if self._share < _PARTLY:
            return None
        return (
            f"the capture is {'' if self._share >= _WHOLLY else 'partly '}one-way: it lacks"
            f" the replies that {self._halves} of its TCP conversations acknowledge"
        )

    @property
    def _share(self) -> float:
        return self._halves / max(self._halves + self._whole, 1)


@kernel
def note_replies(record: Record, packet: Record) -> None:
    """A sender had a reply if it carries on from its SYN, or acknowledges more than before."""
    if packet.flags & SYN:
        record.syn_seq, record.has_syn = packet.seq, True
    elif packet.flags & (ACK | RST) == ACK:
        if record.has_syn and 0 < distance(record.syn_seq, packet.seq) < PLAUSIBLE_ACK:
            record.replies += 1
        elif record.last_ack and packet.ack != record.last_ack:
            # The random numbers of a flood count against it.
            record.replies += (
                1 if abs(distance(record.last_ack, packet.ack)) < PLAUSIBLE_ACK else -1
            )
        record.last_ack = packet.ack
