import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowsift
from flowsift.errors import InputError, redact
from helpers import SAMPLE, free_port, run

secrets = st.text("Zz9/+@=%:?#&", min_size=1)


@given(secrets, st.sampled_from(["", "?token=Z@z/9", "?endpoint_override=http://h&key=Z"]))
def test_no_part_of_a_secret_is_left(secret, query):
    left = redact(f"cannot open 's3://KEY:{secret}@bucket/a.csv{query}': it is gone")
    assert left in (
        "cannot open 's3://bucket/a.csv': it is gone",
        "cannot open 's3://': it is gone",
    )


@pytest.mark.parametrize(
    "text",
    ["models:/apps@live: gone", "s3://bucket/a@b.pcap", "file:///a@b", "http://h:80/x or a@b?"],
)
def test_what_is_no_secret_stays(text):
    assert redact(text) == text


@pytest.mark.parametrize("secret", ["SECRET", "SECRET/SECRET+", "12/SECRET", "SECRET@SECRET/x"])
def test_errors_hold_no_secret(secret, tmp_path):
    port = free_port()
    uri = f"nowhere://KEY:{secret}@127.0.0.1:{port}/x?token=SECRET"
    for call in (
        lambda: flowsift.sessions(uri),
        lambda: flowsift.sessions(SAMPLE / "unseen.pcap.gz", uri),
        lambda: flowsift.train(SAMPLE / "apps", tmp_path, config=uri),
        lambda: flowsift.train(SAMPLE / "apps", tmp_path, settings=[f"seed={uri}"]),
        lambda: flowsift.train(SAMPLE / "apps", tmp_path, settings=[f"data.labels={uri}"]),
        lambda: flowsift.classify("m", "-", server=uri.replace("nowhere", "http")),
        lambda: flowsift.classify("m", "-", server=uri.removeprefix("nowhere://")),
        lambda: flowsift.serve([uri, uri]),
    ):
        with pytest.raises(InputError) as refusal:
            call()
        assert "SECRET" not in str(refusal.value) and "KEY" not in str(refusal.value)


def test_the_command_prints_no_secret(tmp_path):
    uri = f"file://{tmp_path}/out.csv?token=SECRET"
    done = run("sessions", SAMPLE / "unseen.pcap.gz", "-o", uri, "--json")
    assert json.loads(done.stdout)["output"] == f"file://{tmp_path}/out.csv"
    misused = run("ui", "s3://KEY:SECRET@bucket/x")
    assert "s3://bucket/x" in misused.stderr and "SECRET" not in misused.stderr
