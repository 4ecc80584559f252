"""The same made-up flows, as each kind of log writes them."""

import json
import random
from datetime import UTC, datetime
from typing import NamedTuple

START = 1_700_000_000
_DICE = random.Random(0)


class Flow(NamedTuple):
    time: float
    src: str
    src_port: int
    sent: int  # packets; each is answered, unless there is only a SYN
    size: int  # of each packet, from the IP header on
    label: str

    @property
    def received(self):
        return self.sent * (self.sent > 1)

    def moment(self, form, later=0):
        return datetime.fromtimestamp(self.time + later, UTC).strftime(form)


TARGET = "192.0.2.1"
ORDINARY = [
    Flow(START + n / 4, f"10.0.0.{n % 9 + 1}", 40000 + n, 5 + n % 7, 200 + n, "benign")
    for n in range(200)
]
FLOOD = [
    Flow(
        START + 60 + n / 1000,
        f"198.{n % 99}.{n // 99}.7",
        _DICE.randrange(1024, 65536),
        1,
        40,
        "ddos",
    )
    for n in range(3000)
]
_ZEEK = (
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration conn_state history"
    " orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes label"
)
_TYPES = (
    "time string addr port addr port enum string interval string string" + " count" * 4 + " string"
)


def _zeek_cells(n, flow):
    state = ("http", 0.5, "SF", "ShADadFf") if flow.received else (None, None, "S0", "S")
    counts = flow.sent, flow.sent * flow.size, flow.received, flow.received * flow.size
    return (
        flow.time,
        f"C{n}",
        flow.src,
        flow.src_port,
        TARGET,
        80,
        "tcp",
        *state,
        *counts,
        flow.label,
    )


def zeek(flows):
    rows = [_zeek_cells(n, flow) for n, flow in enumerate(flows)]
    lines = [("#path", "conn"), ("#fields", *_ZEEK.split()), ("#types", *_TYPES.split()), *rows]
    text = ("\t".join("-" if cell is None else str(cell) for cell in line) for line in lines)
    return "\n".join([r"#separator \x09", *text, "#close\t2023-11-14-23-00-00\n"])


def iot23(flows):
    text = zeek(flows).replace("\tlabel", "   label").replace("count\tstring\n", "count   string\n")
    return text.replace("\tbenign", "   benign").replace("\tddos", "   ddos")


def zeek_json(flows):
    rows = (zip(_ZEEK.split(), _zeek_cells(n, flow), strict=True) for n, flow in enumerate(flows))
    return "".join(json.dumps({k: v for k, v in row if v is not None}) + "\n" for row in rows)


def suricata(flows):
    events = [{"timestamp": "2023-11-14T22:00:00.000000+0000", "event_type": "stats"}]
    for n, flow in enumerate(flows):
        ends = {"src_ip": flow.src, "src_port": flow.src_port, "dest_ip": TARGET, "dest_port": 80}
        counts = {"start": flow.moment("%FT%T.%f%z"), "state": "closed" if flow.received else "new"}
        counts["end"] = flow.moment("%FT%T.%f%z", 0.5 * bool(flow.received))
        for side, packets in (("toserver", flow.sent), ("toclient", flow.received)):
            counts |= {f"pkts_{side}": packets, f"bytes_{side}": packets * (flow.size + 14)}
        flags = ("1b", "1b") if flow.received else ("02", "00")
        tcp = dict(zip(("tcp_flags_ts", "tcp_flags_tc"), flags, strict=True))
        shared = {"flow_id": 2**52 + n, **ends, "proto": "TCP", "flow": counts}
        events += [shared | {"event_type": "alert"}] * (n == 3)
        events.append(shared | {"event_type": "flow", "tcp": tcp})
    return "".join(json.dumps(event) + "\n" for event in events)


def _csv(header, flows, cells):
    rows = (",".join(map(str, (f.src, f.src_port, TARGET, 80, *cells(f)))) for f in flows)
    return "\n".join([header, *rows, ""])


def _counts(flow):
    return flow.sent, flow.sent * flow.size, flow.received, flow.received * flow.size


def nfdump_csv(flows):
    def cells(flow):
        flags = "...AP.SF" if flow.received else "......S."
        return (
            flow.moment("%F %T"),
            0.5 * bool(flow.received),
            "TCP",
            flags,
            *_counts(flow),
            "0.0.0.0",
        )

    text = _csv("sa,sp,da,dp,ts,td,pr,flg,ipkt,ibyt,opkt,obyt,nh", flows, cells)
    return text + "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n1,2,3,4,5,6\n"


def nfdump_json(flows):
    def record(flow):
        counts = zip(
            ("in_packets", "in_bytes", "out_packets", "out_bytes"), _counts(flow), strict=True
        )
        return {
            "first": flow.moment("%FT%T.%f"),
            "last": flow.moment("%FT%T.%f", 0.5 * bool(flow.received)),
            **dict(counts),
            "proto": 6,
            "tcp_flags": "...AP.SF" if flow.received else "......S.",
            "src4_addr": flow.src,
            "src_port": flow.src_port,
            "dst4_addr": TARGET,
            "dst_port": 80,
            "label": "<none>",
        }

    return json.dumps(list(map(record, flows)), indent="\t")


def nprobe(flows):
    def cells(flow):
        rest = (500, 27, 27) if flow.received else (0, 2, 0)
        return round(flow.time * 1000), 6, *_counts(flow), *rest, flow.size, flow.label

    header = (
        "IPV4_SRC_ADDR,L4_SRC_PORT,IPV4_DST_ADDR,L4_DST_PORT,FLOW_START_MILLISECONDS,PROTOCOL,"
        "IN_PKTS,IN_BYTES,OUT_PKTS,OUT_BYTES,FLOW_DURATION_MILLISECONDS,CLIENT_TCP_FLAGS,"
        "SERVER_TCP_FLAGS,MIN_IP_PKT_LEN,Label"
    )
    return _csv(header, flows, cells)


def argus(flows):
    def cells(flow):
        state = (0.5, "FSPA_FSPA") if flow.received else (0, "S_")
        packets, size = flow.sent + flow.received, flow.size + 14
        counts = packets, packets * size, flow.sent * size
        return flow.moment("%Y/%m/%d %T.%f"), "tcp", "   ->", *state, *counts, flow.label

    header = (
        "SrcAddr,Sport,DstAddr,Dport,StartTime,Proto,Dir,Dur,State,TotPkts,TotBytes,SrcBytes,Label"
    )
    return _csv(header, flows, cells)


def argus_in_capitals(flows):
    header, rows = argus(flows).split("\n", 1)
    return f"{header.upper()}\n{rows}"


WRITERS = (
    zeek,
    iot23,
    zeek_json,
    suricata,
    nfdump_csv,
    nfdump_json,
    nprobe,
    argus,
    argus_in_capitals,
)
