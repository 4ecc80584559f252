"""Compares conversations, packet counts, server names and community ids with tshark's."""

import logging
import subprocess
from collections import Counter, defaultdict

import flowsift
from common import DATA, captures, report

FIELDS = (
    *("frame.protocols", "ip.src", "ip.dst", "ipv6.src", "ipv6.dst"),
    *("tcp.srcport", "tcp.dstport", "udp.srcport", "udp.dstport", "tcp.stream"),
    *("tls.handshake.extensions_server_name", "dtls.handshake.extensions_server_name"),
    *("gquic.tag.sni", "http.host", "communityid"),
)


def conversations():
    return defaultdict(lambda: {"packets": 0, "names": set(), "streams": set(), "ids": set()})


def from_tshark(lines):
    found = conversations()
    for cells in (line.split("\t") for line in lines):
        layers = cells[0].split(":")
        transports = [place for place, layer in enumerate(layers) if layer in ("tcp", "udp")]
        if len(cells) < len(FIELDS) or not transports or {"icmp", "icmpv6"} & set(layers):
            continue
        is_tcp, innermost = layers[transports[-1]] == "tcp", [cell.split(",")[-1] for cell in cells]
        is_ipv4 = [layer for layer in layers[: transports[-1]] if layer in ("ip", "ipv6")][-1:] == [
            "ip"
        ]
        hosts = innermost[1:3] if is_ipv4 else innermost[3:5]
        ports = innermost[5:7] if is_tcp else innermost[7:9]
        if all(ports):
            own = found[6 if is_tcp else 17, frozenset(zip(hosts, map(int, ports), strict=True))]
            host = cells[13] if cells[13].endswith("]") else cells[13].rsplit(":", 1)[0]
            own["packets"] += 1
            own["names"] |= set(
                ",".join([*cells[10:13], host.strip("[]") * is_tcp]).lower().split(",")
            )
            own["streams"].add(cells[9])
            own["ids"].add(cells[14])
    return found


def from_flowsift(file):
    found = conversations()
    for row in flowsift.sessions(file).itertuples():
        own = found[
            row.protocol, frozenset([(row.src_ip, row.src_port), (row.dst_ip, row.dst_port)])
        ]
        own["packets"] += row.fwd_packets + row.bwd_packets
        own["names"].add(row.server_name)
        own["streams"].add(row.Index)
        own["ids"].add(row.community_id)
    return found


def differences(key, ours, theirs):
    if key not in ours or key not in theirs:
        return ["only ours" if key in ours else "only tshark's"]
    names, their_names = ours[key]["names"] - {""}, theirs[key]["names"] - {""}
    checks = {
        "packet count": ours[key]["packets"] == theirs[key]["packets"],
        "session count": key[0] == 17 or len(ours[key]["streams"]) == len(theirs[key]["streams"]),
        "name missed": not their_names or (names and names <= their_names),
        "name that tshark misses": their_names or not names,
        "community id": ours[key]["ids"] <= theirs[key]["ids"],
    }
    return [name for name, agrees in checks.items() if not agrees]


def tshark_lines(file):
    options = ["-n", "-o", "tcp.reassemble_out_of_order:TRUE", "--enable-protocol", "communityid"]
    command = ["tshark", "-r", file, *options, "-T", "fields", *(f"-e{name}" for name in FIELDS)]
    return subprocess.run(command, capture_output=True).stdout.decode(errors="replace").split("\n")


def main():
    logging.disable(logging.WARNING)
    totals = Counter()
    for archive in sorted((DATA / "captures").glob("*/*.tar.xz")):
        folder = captures(f"{archive.parent.name}/{archive.name.removesuffix('.tar.xz')}")
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            ours, theirs = from_flowsift(file), from_tshark(tshark_lines(file))
            found = Counter(
                name for key in {*ours, *theirs} for name in differences(key, ours, theirs)
            )
            totals.update(found, files=1, conversations=len({*ours, *theirs}))
            totals["named by tshark"] += sum(bool(each["names"] - {""}) for each in theirs.values())
            if found:
                report(file.relative_to(folder.parent), dict(found))
    report("in all", dict(totals))


if __name__ == "__main__":
    main()
