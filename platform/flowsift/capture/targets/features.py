"""The features of a target's window. None is an address, a port or a time of day."""

import numpy as np

from flowsift.capture.targets import records as r

_AMOUNTS = {
    "packets": r.PACKETS,
    "bytes": r.BYTES,
    "flows": r.FLOWS,
    "sources": r.SOURCES,
    "held": r.HELD,
}
# A count, and the counts that it is a share of.
_SHARES = {
    "new_flows": (r.FLOWS, [r.PACKETS]),
    "new_sources": (r.NEW_SOURCES, [r.PACKETS, r.HELD]),
    "answered": (r.ANSWERED, [r.FLOWS]),
    "refused": (r.REFUSED, [r.FLOWS]),
    "completed": (r.COMPLETED, [r.FLOWS]),
    "ongoing": (r.ONGOING, [r.PACKETS, r.ONGOING]),
    "same_size": (r.SAME_SIZE, [r.PACKETS, r.HELD]),
    "size_change": (r.SIZE_CHANGE, [r.PACKETS, r.HELD]),
    "same_source": (r.SAME_SOURCE, [r.PACKETS, r.HELD]),
    "same_src_port": (r.SAME_SRC_PORT, [r.PACKETS, r.HELD]),
    "same_dst_port": (r.SAME_DST_PORT, [r.PACKETS, r.HELD]),
    "to_service": (r.TO_SERVICE, [r.PACKETS]),
    "reflected": (r.REFLECTED, [r.PACKETS]),
    "bare_syns": (r.BARE, [r.PACKETS]),
    "fragments": (r.FRAGMENTS, [r.PACKETS]),
    "requests": (r.REQUESTS, [r.FLOWS]),
    "like_requests": (r.LIKE_REQUESTS, [r.REQUESTS]),
    "waiting": (r.WAITING, [r.FLOWS]),
}
_SHORTEST_PAST_S = 0.5


def window_features(windows: np.ndarray) -> dict[str, np.ndarray]:
    recent, past = windows["recent"].T, windows["past"].T
    now, before = spans(windows["watched_s"])
    has_past = windows["watched_s"] >= _SHORTEST_PAST_S
    features = {f"is_{name}": windows["kind"] == kind for kind, name in enumerate(r.KINDS)}
    for name, count in _AMOUNTS.items():
        features[name] = recent[count]
        growth = (recent[count] + 1) / (past[count] * now / before + 1)
        features[f"{name}_growth"] = np.where(has_past, growth, 1)
    for name, (count, among) in _SHARES.items():
        whole, earlier = recent[among].sum(axis=0), past[among].sum(axis=0)
        features[name] = share = (recent[count] / (whole + 1)).clip(0, 1)
        # A thin past says little, so the change shrinks with it.
        features[f"{name}_change"] = ((share * earlier - past[count]) / (earlier + 20)).clip(-1, 1)
    return features | {
        "is_prefix": windows["is_prefix"],
        "pps": windows["pps"],
        "age_s": np.minimum(windows["age_s"], 4 * r.RECENT_S),
        "watched_s": windows["watched_s"].clip(0, 4 * r.RECENT_S),
        "packet_size": recent[r.BYTES] / (recent[r.PACKETS] + 1),
        "request_size": recent[r.REQUEST_BYTES] / (recent[r.REQUESTS] + 1),
        "flows_a_source": recent[r.FLOWS] / (recent[r.SOURCES] + 1),
        "held_a_source": recent[r.HELD] / (recent[r.SOURCES] + 1),
        "other_tcp": windows["other_tcp_flows"]
        / (windows["other_tcp_flows"] + recent[r.FLOWS] + 1),
    }


def window_matrix(windows: np.ndarray) -> np.ndarray:
    """Features × windows, in the order of `NAMES`."""
    return np.array(list(window_features(windows).values()), np.float32)


def spans(watched_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What the recent and the past count of one packet a second come to, after so long."""
    seconds = np.maximum(watched_s.astype(np.float64), _SHORTEST_PAST_S)
    stays, lasts = np.exp(-seconds / r.RECENT_S), np.exp(-seconds / r.PAST_S)
    on_the_way = (lasts - stays) * r.RECENT_S * r.PAST_S / (r.PAST_S - r.RECENT_S)
    return r.RECENT_S * (1 - stays), r.PAST_S * (1 - lasts) - on_the_way


NAMES = tuple(window_features(np.zeros(0, r.WINDOW)))
