"""Keeps what only a few sessions hold out of a model, whatever protocol it belongs to."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FEWEST_SESSIONS = 8  # that must hold a fragment of payload before a model may keep it
_FRAGMENT_BYTES = 4


def without_rare_fragments(payload: np.ndarray) -> np.ndarray:
    """Rows in which a byte is blank unless it lies in a fragment that enough of them hold."""
    fragments = np.zeros((len(payload), payload.shape[1] - _FRAGMENT_BYTES + 1), np.uint64)
    for step in range(_FRAGMENT_BYTES):
        fragments = fragments << np.uint64(8) | payload[:, step : step + fragments.shape[1]]
    held = np.sort(fragments, axis=1)
    is_first = np.diff(held, prepend=np.uint64(0)) != 0
    distinct, holders = np.unique(held[is_first], return_counts=True)
    common = np.r_[np.uint64(0), distinct[holders >= FEWEST_SESSIONS]]
    is_common = common[np.searchsorted(common, fragments, "right") - 1] == fragments
    padded = np.pad(is_common, ((0, 0), (_FRAGMENT_BYTES - 1,) * 2))
    return payload * sliding_window_view(padded, _FRAGMENT_BYTES, axis=1).any(axis=2)


def without_rare_values(payload: np.ndarray) -> np.ndarray:
    """Each byte cut to the leading bits that enough rows share in that place."""
    cut = np.empty_like(payload)
    for place, values in enumerate(np.ascontiguousarray(payload.T)):
        counts, kept = np.bincount(values, minlength=256), np.zeros(256, np.uint8)
        for span in 2 ** np.arange(7, -1, -1):
            is_common = counts.reshape(-1, span).sum(axis=1).repeat(span) >= FEWEST_SESSIONS
            kept[is_common] = (np.arange(256) // span * span)[is_common]
        cut[:, place] = kept[values]
    return cut
