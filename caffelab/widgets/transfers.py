"""Chunked transfers of large requests and replies. A message over 10 MiB would close Jupyter's websocket."""

import json
from itertools import accumulate, count, pairwise
from typing import Any

from ..errors import CaffeLabError

CHUNK_BYTES = 4 * 2**20  # as in static/shared/transfers.js
MAX_TRANSFER_BYTES = 512 * 2**20
_MAX_OPEN_TRANSFERS = 4  # in each direction; a closed page abandons its transfers


class Transfers:
    """The incomplete uploads and downloads of one view."""

    def __init__(self) -> None:
        self._uploads: dict[float, bytearray] = {}
        self._downloads: dict[int, bytes] = {}
        self._download_ids = count()

    def receive_chunk(
        self, content: bytes, upload_id: float, offset: int, sizes: list[int]
    ) -> tuple[dict[str, Any], list[bytes]] | None:
        """Append `content` to an upload. If that completes it, return the request's arguments and buffers.

        An upload is the arguments as JSON, followed by the buffers. `sizes` has the byte count of each of these.
        """
        _check_size(sum(sizes[1:]) or sizes[0], "upload", "Give its path instead")
        received = self._uploads.pop(upload_id, bytearray())
        if len(received) != offset:
            raise CaffeLabError("The upload was interrupted. Send it again.")
        received += content
        if len(received) < sum(sizes):
            _store_transfer(self._uploads, upload_id, received)
            return None
        view = memoryview(received)
        arguments, *buffers = (bytes(view[start:end]) for start, end in pairwise(accumulate(sizes, initial=0)))
        return json.loads(arguments), buffers

    def split_reply(self, reply: dict[str, Any]) -> tuple[dict[str, Any], list[bytes]]:
        """Return the message and the buffers for `reply`. A field over CHUNK_BYTES is stored for `read_chunk`."""
        fields, binary, downloads = {}, {}, {}
        for name, value in reply.items():
            if not isinstance(value, bytes):
                fields[name] = value
            elif len(value) <= CHUNK_BYTES:
                binary[name] = value
            else:
                _check_size(len(value), "export", "Write it from Python instead, with view.export(path)")
                _store_transfer(self._downloads, download_id := next(self._download_ids), value)
                downloads[name] = {"download_id": download_id, "size": len(value)}
        return {"reply": fields, "binary": list(binary), "downloads": downloads}, list(binary.values())

    def read_chunk(self, download_id: int, offset: int) -> bytes:
        """Return the chunk of a download at `offset`. The last chunk frees the download."""
        if (content := self._downloads.get(download_id)) is None:
            raise CaffeLabError("The download was interrupted. Export it again.")
        if offset + CHUNK_BYTES >= len(content):
            del self._downloads[download_id]
        return content[offset : offset + CHUNK_BYTES]


def _check_size(byte_count: int, name: str, advice: str) -> None:
    if byte_count > MAX_TRANSFER_BYTES:
        raise CaffeLabError(
            f"The {name} is {byte_count / 2**20:,.1f} MiB, and the limit is {MAX_TRANSFER_BYTES >> 20} MiB. {advice}."
        )


def _store_transfer[K, V](transfers: dict[K, V], key: K, content: V) -> None:
    transfers[key] = content
    if len(transfers) > _MAX_OPEN_TRANSFERS:
        del transfers[next(iter(transfers))]
