"""Downloads from a loopback server that drops, stalls and serves the wrong bytes."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from depcnn_jax import UserError
from depcnn_jax.support import downloads

SIZE = 1 << 22
CONTENT = random.Random(0).randbytes(SIZE)


@pytest.fixture
def download(server, cache):
    (server.root / "big.bin").write_bytes(CONTENT)
    return downloads.Download(f"{server.url}/big.bin", hashlib.sha256(CONTENT).hexdigest())


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        (["drop"], [0, 1 / 2]),
        (["stall"], [0, 1 / 2]),
        (["busy", "busy", "busy"], [0, 0, 0, 0]),
        (["drop", "no ranges"], [0, 1 / 2]),
        (["drop", "wrong"], [0, 1 / 2, 0]),
        (["drop"] * 5, [0, 1 / 2, 3 / 4, 7 / 8, 15 / 16, 31 / 32]),  # Progress earns more attempts.
    ],
)
def test_it_goes_on_from_where_it_broke_off(download, server, monkeypatch, faults, starts):
    monkeypatch.setattr(downloads, "_TIMEOUT", 1 if "stall" in faults else 30)
    server.faults += faults
    assert download.fetch("").read_bytes() == CONTENT
    assert [start / SIZE for start in server.starts] == starts


def test_it_backs_off_gives_up_and_a_later_command_goes_on(download, server, monkeypatch, cache):
    monkeypatch.setattr(downloads, "_PAUSES", (1, 2, 4))
    monkeypatch.setattr(downloads.time, "sleep", (pauses := []).append)
    server.faults += ["drop", "busy", "busy", "busy"]
    with pytest.raises(UserError, match=r"big\.bin \(503 .*; try again, or put it here$"):
        download.fetch("put it here")
    assert pauses == [1, 2, 4]
    assert download.fetch("").read_bytes() == CONTENT and server.starts[-1] == SIZE // 2
    assert sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) == SIZE


def test_each_address_is_tried_in_turn_against_its_own_hash(download, server):
    (server.root / "wrong.bin").write_text("<html>")
    (server.root / "repacked.bin").write_text("other")
    (server.root / "big.bin").unlink()
    download = download.also_at(f"{server.url}/wrong.bin")
    with pytest.raises(UserError, match=r"big\.bin \(404 .* or .*wrong\.bin \(its sha256 hash"):
        download.fetch("")
    assert server.requests == ["/big.bin", "/wrong.bin"]
    download = download.also_at(f"{server.url}/repacked.bin", hashlib.sha256(b"other").hexdigest())
    assert download.fetch("").read_text() == "other"


def test_jobs_that_start_together_download_once(download, server):
    with ThreadPoolExecutor(4) as pool:
        assert all(path.read_bytes() == CONTENT for path in pool.map(download.fetch, "abcd"))
    assert server.requests == ["/big.bin"]
