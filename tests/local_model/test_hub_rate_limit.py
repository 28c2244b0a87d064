import subprocess
import sys

import pytest
from local_model.mock_hub import REPO

_FETCH = f"""
from pathlib import Path
from rolebus.llm.providers.embedded.hub import hub_source
print(hub_source("{REPO}", Path("downloads")).fetch("m.gguf").read_text())
"""


@pytest.fixture
def fetch(host, hub):
    hub.files = {"m.gguf": b"weights"}
    return lambda: subprocess.run([sys.executable, "-c", _FETCH], env=host.env, capture_output=True, text=True)


def test_each_request_of_a_download_waits_as_long_as_the_hub_says(hub, fetch):
    quota = {"RateLimit": '"resolvers";r=0;t=2'}
    hub.limited = {"list": {"Retry-After": "2", "RateLimit": '"api";r=9;t=0'}, "HEAD": quota, "GET": quota}
    hub.limited_seconds = 2.5
    done = fetch()
    assert (done.stdout, hub.refused) == ("weights\n", ["list", "HEAD", "GET"])
    assert done.stderr.count("Trying again in 2 seconds") == 3


def test_a_hub_that_names_no_time_is_asked_again(hub, fetch):
    hub.limited = {"GET": {}}
    assert (fetch().stdout, hub.refused) == ("weights\n", ["GET"])


@pytest.mark.parametrize(("seconds", "tries"), [(3600, 1), (0, 6)])
def test_a_wait_that_is_too_long_or_does_not_help_is_explained(hub, fetch, seconds, tries):
    hub.limited, hub.limited_seconds = {"GET": {"Retry-After": str(seconds)}}, 3600
    assert f"(HTTP 429). Run again in {seconds} seconds, or set HF_TOKEN" in fetch().stderr
    assert len(hub.refused) == tries
