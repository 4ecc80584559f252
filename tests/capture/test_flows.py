import numpy as np
import pandas as pd
import pytest

import flowsift
import wire
from helpers import DATA, needs_data
from wire import CLIENT, SERVER, conversation

KEY = ["Src IP", "Src Port", "Dst IP", "Dst Port", "Protocol", "Timestamp"]
TALK = conversation(b"a" * 100, [b"b" * 300, b"c" * 200])


@pytest.fixture
def flows(tmp_path):
    def compute(packets, *settings, link=101):
        (tmp_path / "c.pcap").write_bytes(wire.pcap(packets, link))
        return flowsift.flows(tmp_path / "c.pcap", settings=settings)

    return compute


def test_values_worked_by_hand(flows):
    (row,) = flows([*TALK[:5], (7, TALK[5]), TALK[5], *TALK[6:]]).to_dict("records")
    expected = {
        "Flow Duration": 7_003_000,
        "Total Fwd Packet": 5,
        "Total Length of Bwd Packet": 700,
        "Bwd Packet Length Std": np.std([0, 300, 200, 200, 0], ddof=1),
        "Packet Length Mean": 80,
        "SYN Flag Count": 2,
        "Idle Max": 6_995_000,
        "Active Max": 4000,
        "Subflow Bwd Bytes": 700,
        "Bwd TCP Retrans. Count": 1,
        "Fwd Header Length": 100,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_a_flow_is_cut_120_s_after_its_start_and_keeps_its_direction(flows):
    table = flows([*TALK[:4], (100, TALK[4]), (121, TALK[5])])
    assert table[["Src IP", "Total Bwd packets", "Total Connection Flow Time"]].values.tolist() == [
        [CLIENT, 2, 99_999_000],
        [CLIENT, 1, 120_999_000],
    ]


def test_the_original_meter(flows):
    padded = [wire.ethernet(packet).ljust(60, b"\0") for packet in TALK]
    first, teardown = flows(padded, "data.dialect=cicids2017", link=1).to_dict("records")
    # The first FIN ends the flow, and padding counts as payload.
    assert (
        first["Total Fwd Packets"],
        first["Total Length of Fwd Packets"],
        teardown["Src IP"],
    ) == (4, 118, SERVER)
    # Only the first packet's flags count, and SYN stands under PSH.
    assert (
        first["PSH Flag Count"],
        first["SYN Flag Count"],
        first["ACK Flag Count"],
        teardown["URG Flag Count"],
    ) == (1, 0, 0, 1)
    assert (first["Packet Length Mean"], first["Average Packet Size"]) == pytest.approx(
        (630 / 8, 630 / 7)
    )
    assert (first["Down/Up Ratio"], first["Subflow Fwd Bytes"], first["act_data_pkt_fwd"]) == (
        0,
        118,
        3,
    )
    assert flows(padded, "data.dialect=ids2018", link=1)["TotLen Fwd Pkts"][0] == 100


def test_only_the_original_meter_discards_lone_packets(flows):
    assert flows(TALK[:1])["Flow Packets/s"].tolist() == [-1]
    lone = flows(TALK[:1], "data.dialect=cicids2017")
    assert lone.empty and sum(lone.attrs["skipped_packets"].values()) == 1


@needs_data
@pytest.mark.parametrize(
    "name",
    [
        "android",
        "ftp",
        "nest_log_sink",
        "netflix",
        "teams",
        "telnet",
        "wechat",
        "whatsapp_login_call",
    ],
)
def test_every_column_matches_the_corrected_meter(name):
    def comparable(table):
        table = table[table["Protocol"].isin([6, 17]) & ~table["Src IP"].str.contains(":")]
        return table.assign(
            Timestamp=pd.to_datetime(table["Timestamp"], format="ISO8601")
        ).sort_values(KEY, ignore_index=True)

    folder = DATA / "flows" / "reference"
    ours = flowsift.flows(folder / f"{name}.pcap.xz")
    theirs = pd.read_csv(folder / f"{name}.pcap_Flow.csv.xz")
    pd.testing.assert_frame_equal(
        comparable(ours), comparable(theirs), check_dtype=False, rtol=1e-9
    )
