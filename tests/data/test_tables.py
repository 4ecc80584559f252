import gzip
import io
import lzma
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import flowsift
from flowsift.config import Config, DataConfig
from flowsift.data import delimited
from flowsift.data.dialects import DIALECTS
from flowsift.data.features import check_table, choose_columns
from flowsift.data.tables import read_table
from flowsift.errors import InputError, LimitError
from flowsift.storage import Input
from flowsift.workflows.loading import load
from helpers import DATA, SAMPLE, needs_data

FRAME = pd.read_csv(SAMPLE / "flows.csv.xz").iloc[::16].reset_index(drop=True)
CLEAN = FRAME.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines()


def read(content, **settings):
    parts = list(
        read_table(
            Input.of_bytes("t.csv", content.encode() if isinstance(content, str) else content),
            DataConfig(**settings),
        )
    )
    parts[0].table = pa.concat_tables(part.table for part in parts)
    return parts[0]


def loaded(content, tmp_path):
    (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    data = load(tmp_path / "t.csv", Config()).data
    return data.dialect.name, data.classes, data.columns, data.fingerprint()


def in_dialect(name, frame=FRAME):
    dialect = DIALECTS[name]
    return pd.DataFrame(
        {
            spelling: frame[dialect.meaning(heading)]
            for heading, spelling in dialect.spellings.items()
        }
        | {"Label": frame["Label"]}
    )


SAVED_AS = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "semicolons": FRAME.to_csv(index=False, sep=";"),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "title row": "Flows, Friday afternoon\n\n" + CLEAN,
    "padded title row": "Export" + "," * 93 + "\n" + CLEAN,
    "empty rows": "\n".join([HEADER, "", *LINES[:5], "," * 93, "  ", *LINES[5:], "", ""]),
    "header repeated": "\n".join([HEADER, *LINES[:5], "\ufeff" + HEADER, *LINES[5:]]),
    "spaces after commas": CLEAN.replace(",", ", "),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "reordered": FRAME[sorted(FRAME)].to_csv(index=False),
    "snake_case": (
        FRAME.rename(columns=lambda name: re.sub(r"\W+", "_", name.lower())).to_csv(index=False)
    ),
    "doubled column": pd.concat([FRAME, FRAME["Fwd Header Length"]], axis=1).to_csv(index=False),
    "index column": FRAME.to_csv(),
    "labels in other case": (
        FRAME.assign(
            Label=[
                f" {label.title()} " if not row % 5 else label
                for row, label in enumerate(FRAME["Label"])
            ]
        ).to_csv(index=False)
    ),
    "gzip": gzip.compress(CLEAN.encode()),
    "parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_rows(form, tmp_path):
    assert loaded(SAVED_AS[form], tmp_path) == loaded(CLEAN, tmp_path)


def test_blocks_may_end_anywhere(monkeypatch):
    whole = read(CLEAN).table
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 3001)
    assert read(CLEAN).table.equals(whole)
    with pytest.raises(LimitError, match="a line is longer"):
        read(CLEAN + "9" * 7000)


def test_the_published_faults_each_keep_their_row():
    odd = FRAME[:4].astype(object)
    odd["Flow Bytes/s"], odd["Flow Duration"], odd["Label"] = (
        ["Infinity", "NaN", "", "oops"],
        -1,
        "Web Attack \u2013 XSS",
    )
    table = read(
        odd.to_csv(index=False).encode("cp1252") + LINES[0][:200].encode()
    ).table.to_pandas()
    assert table["dropped"].tolist() == [
        "",
        "",
        "",
        "text where a number belongs",
        "line cut short",
    ]
    np.testing.assert_array_equal(table["Flow Bytes/s"][:3], [np.inf, np.nan, np.nan])
    assert (table["Flow Duration"][0], table["label"][0]) == (-1, "Web Attack \ufffd XSS")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        ("\n".join(LINES), "header row"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ('size,rate,label\n"1,234",2,a\n', "decimals or thousands"),
        ("size;rate;label\n1.234,5;2;a\n", "decimals or thousands"),
        ("size,size,label\n1,2,a\n", "two columns"),
        (b"PAR1 and no more", "damaged Parquet"),
    ],
    ids=range(8),
)
def test_what_is_unclear_is_refused_with_its_cause(content, cause):
    with pytest.raises(InputError, match=f"t.csv: .*{cause}"):
        read(content)


@pytest.mark.parametrize("name", [name for name in DIALECTS if name != "other"])
def test_every_dialect_is_recognised_and_its_flags_put_right(name):
    frame = FRAME.assign(
        **{
            f"{flag} Flag Count": np.arange(len(FRAME)) >> bit & 1
            for bit, flag in enumerate(["PSH", "SYN", "RST", "ACK", "FIN"])
        }
    )
    frame["Fwd PSH Flags"] = frame["PSH Flag Count"]
    rows = read(in_dialect(name, frame).to_csv(index=False))
    assert rows.dialect.name == name
    for column in rows.dialect.spellings:
        np.testing.assert_allclose(rows.table[column], frame[column], rtol=1e-6)


def test_a_model_takes_any_dialect_of_its_meter_and_names_other_differences():
    tables = {
        name: read(in_dialect(name).to_csv(index=False))
        for name in ("cicids2017", "ids2018", "corrected", "cicids2017-corrected")
    }

    def check(trained_on, given, **settings):
        check_table(
            given,
            tables[trained_on].dialect,
            choose_columns(tables[trained_on], DataConfig())[0],
            DataConfig(**settings),
            "the model",
        )

    check("cicids2017", tables["ids2018"])
    check("corrected", tables["cicids2017-corrected"])
    check("cicids2017", tables["corrected"], allow_other_meter=True)
    with pytest.raises(
        InputError,
        match=(
            r"from the corrected CICFlowMeter, but the model is from the"
            r" original.*allow_other_meter"
        ),
    ):
        check("cicids2017", tables["corrected"])
    with pytest.raises(InputError, match=r"missing columns.*'Flow Byts/s'"):
        check(
            "cicids2017",
            read(in_dialect("ids2018").drop(columns="Flow Byts/s").to_csv(index=False)),
        )


def test_identifiers_and_columns_made_from_the_label_are_left_out():
    rows = read(
        "id,srcPort,Start Time,duration,bytesOut,service,attack_cat,label_encoded,Class\n"
        + "1,80,17,2.5,3,http,dos,1,bad\n" * 3
    )
    assert (rows.dialect.name, rows.table["label"][0].as_py()) == ("other", "bad")
    assert choose_columns(rows, DataConfig())[0] == ["bytes_out", "duration"]
    assert "Src Port" in choose_columns(rows, DataConfig(include=["srcPort"]))[0]


@needs_data
def test_every_published_table_is_read_whole(tmp_path):
    dialects = {
        "cicids2017-improved": "cicids2017-corrected",
        "ddos": "ddos2019",
        "ids2018": "ids2018",
        "cicids": "cicids2017",
        "reference": "corrected",
    }
    files = sorted((DATA / "flows").rglob("*.csv.xz"))
    assert len(files) > 60
    for file in files:
        content, folder = (
            lzma.decompress(file.read_bytes()),
            file.relative_to(DATA / "flows").parts[0],
        )
        rows, lines = read(content), sum(bool(line.strip()) for line in io.BytesIO(content)) - 1
        assert (len(rows.table), rows.dialect.name) == (
            lines,
            next(name for start, name in dialects.items() if folder.startswith(start)),
        ), file
        if folder != "reference":
            result = flowsift.prepare(file, tmp_path / "set")
            assert result["rows"] + sum(result["dropped"].values()) == lines, file
