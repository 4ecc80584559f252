"""The ensemble paper's refinement: which sessions say nothing about an application."""

import numpy as np
import pyarrow as pa

from flowsift.capture.record import TCP
from flowsift.compute.arrow import pick, to_numpy
from flowsift.config import RefineConfig

NO_PAYLOAD, LOOKUP, NO_HANDSHAKE = "no payload", "name look-up", "no handshake"
NO_PORTS = "fragments without ports"


def refine(sessions: pa.Table, config: RefineConfig) -> pa.Table:
    """Replace the reader's `handshake` and `has_payload` with `dropped`: a reason, or nothing."""
    protocol, src_port, dst_port, handshake, has_payload = (
        to_numpy(sessions[name])
        for name in ("protocol", "src_port", "dst_port", "handshake", "has_payload")
    )
    is_tcp = protocol == TCP
    # A reply to a multicast look-up comes from the service's port, as a session of its own.
    lookup = (
        np.isin(dst_port, config.lookup_ports) | np.isin(src_port, config.lookup_ports) & ~is_tcp
    )
    midstream = is_tcp & ~handshake & config.require_handshake
    portless = (
        (src_port == 0) & (dst_port == 0) & ~has_payload & (to_numpy(sessions["fwd_bytes"]) > 0)
    )
    reason = np.select([portless, ~has_payload, lookup, midstream], [1, 2, 3, 4], 0)
    dropped = pick(["", NO_PORTS, NO_PAYLOAD, LOOKUP, NO_HANDSHAKE], reason)
    return sessions.drop_columns(["handshake", "has_payload"]).append_column("dropped", dropped)
