"""Large requests and replies travel in chunks."""

import json
import random

import pytest

from caffelab.widgets import transfers
from caffelab.widgets.pane import Pane
from tests.support.pane_requests import send_message


class EchoPane(Pane):
    bundle_name = "tabs"

    def handle_echo(self, *buffers, text):
        return {"text": text, "content": b"|".join(buffers)}


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(transfers, "CHUNK_BYTES", 16)


def send_chunk(pane, parts, offset, upload_id=0.5):
    upload = {"upload_id": upload_id, "offset": offset, "sizes": list(map(len, parts))}
    return send_message(pane, {"action": "echo", "upload": upload}, [b"".join(parts)[offset : offset + 16]])


def download_content(pane, response):
    if not (download := response["downloads"].get("content")):
        return response["reply"]["content"]
    requests = ({"download_id": download["download_id"], "offset": offset} for offset in range(0, download["size"], 16))
    return b"".join(
        send_message(pane, {"action": "echo", "download": request})["reply"]["content"] for request in requests
    )


def test_any_sizes_make_the_round_trip_and_leave_nothing_stored():
    pane, generator = EchoPane(), random.Random(0)
    for _ in range(60):
        buffers = [generator.randbytes(generator.randrange(50)) for _ in range(generator.randrange(3))]
        text = "×" * generator.randrange(20)
        parts = [json.dumps({"text": text}, ensure_ascii=False).encode(), *buffers]
        for offset in range(0, sum(map(len, parts)), 16):
            response = send_chunk(pane, parts, offset)
        assert (response["reply"]["text"], download_content(pane, response)) == (text, b"|".join(buffers))
    assert (pane.error, pane._transfers._uploads, pane._transfers._downloads) == ("", {}, {})


def test_an_upload_over_the_limit_is_refused_at_its_first_chunk():
    upload = {"upload_id": 1, "offset": 0, "sizes": [2, 600 * 2**20]}
    assert send_message(pane := EchoPane(), {"action": "echo", "upload": upload}, [b"{}"])["reply"]["is_refused"]
    assert "600.0 MiB, and the limit is 512 MiB" in pane.error


def test_abandoned_uploads_are_dropped():
    pane, parts = EchoPane(), [b'{"text": ""}', bytes(40)]
    for upload_id in range(10):
        send_chunk(pane, parts, 0, upload_id)
    assert send_chunk(pane, parts, 16, upload_id=0)["reply"]["is_refused"] and "interrupted" in pane.error
    assert not send_chunk(pane, parts, 16, upload_id=9)["reply"]
