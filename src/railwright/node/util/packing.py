"""A document as one short string, which Ansible carries without walking through it."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any, Union

Json = Union[None, bool, int, float, str, list["Json"], dict[str, "Json"]]

MAX_BYTES = 32 << 20
MAX_DEPTH = 64


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it is nested more than {MAX_DEPTH} deep")


def loads(text: str | bytes) -> Any:
    """Parse JSON, refusing nesting so deep that printing or comparing a value could exhaust the stack."""
    try:
        document = json.loads(text)
    except RecursionError:
        raise TooDeep from None
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        below: list[Json] = []
        for value in level:
            if type(value) is dict:
                below += value.values()
            elif type(value) is list:
                below += value
        if not (level := below):
            return document
    raise TooDeep


def pack(document: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(document).encode())).decode()


def unpack(packed: str, max_bytes: int = MAX_BYTES) -> Any:
    """Reverse `pack`. Raises ValueError for damaged input, or for a document larger than `max_bytes`."""
    stream = zlib.decompressobj()
    try:
        text = stream.decompress(base64.b64decode(packed), max_bytes)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not stream.eof:
        raise ValueError(f"it is cut short, or larger than {max_bytes >> 20} MiB")
    return loads(text)
