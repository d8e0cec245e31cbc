"""Lossless decoding of Caffe's strings, which are bytes and need not be UTF-8.

Protobuf's Python API rejects surrogates, so each invalid byte maps to a private-use code point instead.
"""

import codecs
import re

_SURROGATE_BASE, _PRIVATE_USE_BASE = 0xDC00, 0x10FE00
_SURROGATE = re.compile("[\udc80-\udcff]")
_PRIVATE_USE = re.compile("[\U0010fe80-\U0010feff]")


def has_utf16_bom(content: bytes) -> bool:
    return content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def decode_text(content: bytes) -> str:
    text = content.decode(errors="surrogateescape")
    return _SURROGATE.sub(lambda match: chr(ord(match[0]) - _SURROGATE_BASE + _PRIVATE_USE_BASE), text)


def encode_text(text: str) -> bytes:
    """The inverse of `decode_text`."""
    text = _PRIVATE_USE.sub(lambda match: chr(ord(match[0]) - _PRIVATE_USE_BASE + _SURROGATE_BASE), text)
    return text.encode(errors="surrogateescape")
