"""Keeps a snapshot file small: what the records of one kind share stands once, under "defaults".

A record then holds only what differs. Objects within it, such as its counters, differ key by key, and there
null says that the record lacks a key of the default.
"""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from itertools import chain
from typing import Any

from ..record import MalformedRecord

# A small file could otherwise stand for more records than memory holds.
MAX_FILLED_BYTES = 32 << 20

# The key of each kind's lists, and the kinds that hold those; "" is the snapshot. Outer kinds come first.
# A reader fills in only the kinds that it knows, so adding an existing list here takes a new format number.
KINDS = {
    "pci": ("",),
    "gpus": ("",),
    "rdma": ("",),
    "netdevs": ("",),
    "routes": ("",),
    "rules": ("",),
    "ports": ("rdma",),
    "gids": ("ports",),
    "holders": ("gpus", "rdma"),
}
# Every record keeps what people search for it by.
ALWAYS_WRITTEN = ("address", "role", "pci", "name", "number", "state", "index", "gid", "pid", "destination")

_Object = dict[str, Any]
_ENCODER = json.JSONEncoder(check_circular=False)


def with_defaults(snapshot: _Object) -> _Object:
    """Takes the defaults out of a snapshot's records, in place."""
    records, defaults = {"": [snapshot]}, {}
    for kind in KINDS:
        records[kind] = _of_kind(kind, records)
    # Inner kinds first, so that a list of them that becomes a default is short too.
    for kind in reversed(KINDS):
        defaults[kind] = _shared(records[kind], ALWAYS_WRITTEN)
        for record in records[kind]:
            differences = _differences(record, defaults[kind])
            record.clear()
            record.update(differences)
    return {**snapshot, "defaults": {kind: defaults[kind] for kind in KINDS}}


def default_texts(document: _Object) -> dict[str, str]:
    """Each kind's default as JSON, if all have the right shape and do not stand for too much."""
    defaults = document["defaults"]
    if not isinstance(defaults, dict) or not all(isinstance(defaults.get(kind, {}), dict) for kind in KINDS):
        raise MalformedRecord("defaults: expected an object for each kind of record")
    lists: dict[str, list[list[Any]]] = {"": [[document]]}
    texts, size = {}, 0
    for kind, outer_kinds in KINDS.items():
        lists[kind] = []
        for outer in outer_kinds:
            usual = defaults.get(outer, {}).get(kind) if outer else None
            held = (each.get(kind, usual) for each in chain(*lists[outer]) if isinstance(each, dict))
            lists[kind] += [each for each in held if isinstance(each, list)]
        texts[kind] = _ENCODER.encode(defaults[kind]) if defaults.get(kind) else "{}"
        size += len(texts[kind]) * sum(map(len, lists[kind]))
        if size > MAX_FILLED_BYTES:
            raise MalformedRecord(f"with its defaults it is larger than {MAX_FILLED_BYTES >> 20} MiB")
    return texts


def filled_in(document: _Object) -> _Object:
    """A copy with every record whole. What has the wrong shape is left for the records to refuse."""
    records = {"": [dict(document)]}
    for kind, text in default_texts(document).items():
        default = json.loads(text)
        for outer in _holding(kind, records):
            outer[kind] = [_merged(each, default) if isinstance(each, dict) else each for each in outer[kind]]
        records[kind] = _of_kind(kind, records)
    return records[""][0]


def _holding(kind: str, records: dict[str, list[_Object]]) -> list[_Object]:
    return [each for outer in KINDS[kind] for each in records[outer] if isinstance(each.get(kind), list)]


def _of_kind(kind: str, records: dict[str, list[_Object]]) -> list[_Object]:
    return [each for outer in _holding(kind, records) for each in outer[kind] if isinstance(each, dict)]


def _shared(records: list[_Object], left_out: tuple[str, ...] = ()) -> _Object:
    """For each key that most of them have, the repeated value that saves the most bytes."""
    columns = defaultdict(list)
    for record in records:
        for key, value in record.items():
            columns[key].append(value)
    shared = {}
    for key, values in columns.items():
        if key in left_out or 2 * len(values) <= len(records):
            continue
        objects = [value for value in values if isinstance(value, dict)]
        if 2 * len(objects) > len(records) > 1:
            shared[key] = _shared(objects)
            continue
        texts = list(map(repr, values))
        savings = {text: (count - 1) * (len(key) + len(text)) for text, count in Counter(texts).items()}
        best = max(savings, key=savings.__getitem__)
        if savings[best]:
            shared[key] = values[texts.index(best)]
    return shared


def _differences(record: _Object, default: _Object) -> _Object:
    differences = {}
    # A record with no unknown field has no such key.
    for key, value in (
        {**record, "unknown": record.get("unknown", {})} if "unknown" in default else record
    ).items():
        usual = default.get(key)
        if key in default and value == usual:
            continue
        if isinstance(value, dict) and isinstance(usual, dict):
            own = {name: each for name, each in value.items() if usual.get(name) != each}
            value = {**own, **{name: None for name in usual if name not in value}}
        differences[key] = value
    return differences


def _merged(record: _Object, default: _Object) -> _Object:
    return {**default, **{key: overlaid(default.get(key), value) for key, value in record.items()}}


def overlaid(usual: object, value: object) -> object:
    """A field's whole value, from its default and what a record holds."""
    if not (isinstance(value, dict) and isinstance(usual, dict)):
        return value
    return {name: each for name, each in {**usual, **value}.items() if each is not None}
