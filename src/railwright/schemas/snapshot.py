"""The snapshot's schema, made from the annotations that its reader goes by."""

import inspect
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from railwright.node.model import Snapshot, text
from railwright.node.model.defaults import ALWAYS_WRITTEN, KINDS
from railwright.node.record import Record
from railwright.schemas.terms import (
    BOOLEAN,
    DIALECT,
    FORMAT,
    TEXT,
    Schema,
    by_name,
    defined,
    described,
    fields,
    list_of,
    or_null,
)

# A whole record, one that holds only how it differs from its defaults, and those defaults.
_Form = Literal["", "Stored", "Default"]

_PLAIN = {str: TEXT, int: {"type": "integer"}, float: {"type": "number"}, bool: BOOLEAN}
_ADDRESS = r"[0-9A-Fa-f:.]+"
_PATTERNS: dict[object, str] = {
    text.PciAddress: text.PCI_ADDRESS,
    text.CpuList: r"[0-9,\s-]*",
    text.Ipv6Address: _ADDRESS,
    text.IpInterface: f"{_ADDRESS}(/[0-9.]+)?",
    text.IpNetwork: f"{_ADDRESS}(/[0-9.]+)?",
}


def schema() -> Schema:
    records = _Records()
    stored, whole = records.define(Snapshot, "Stored"), records.define(Snapshot, "")
    defaults = {key: records.define(records.defaulted[key], "Default") for key in KINDS}
    top = records.definitions["StoredSnapshot"]
    top["properties"] |= {"format": FORMAT, "defaults": fields({}, defaults)}
    top["required"] += ["format", "defaults"]
    records.definitions["Snapshot"]["properties"]["format"] = described(
        "A file has it. What the module snapshot_info returns does not.", FORMAT
    )
    return {
        "$schema": DIALECT,
        "title": "Railwright snapshot",
        "description": "What was read from one host. With `defaults`, a record holds only how it differs "
        "from those of its kind. A field that is left out altogether is unknown.",
        "type": "object",
        "if": {"required": ["defaults"]},
        "then": stored,
        "else": whole,
        "$defs": dict(sorted(records.definitions.items())),
    }


class _Records:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self.defaulted: dict[str, type[Record]] = {}

    def define(self, kind: type[Record], form: _Form) -> Schema:
        name = form + kind.__name__
        if name not in self.definitions:
            told = " ".join(inspect.cleandoc(kind.__doc__ or "").split())
            self.definitions[name] = ({"description": told} if told else {}) | self._record(kind, form)
        return defined(name)

    def _record(self, kind: type[Record], form: _Form) -> Schema:
        hints = get_type_hints(kind, include_extras=True)
        is_whole = not form or kind is Snapshot
        properties, reasons = {}, {}
        for name in kind._fields:
            has_defaults = bool(form) and name in KINDS and get_origin(hints[name]) is list
            if has_defaults:
                self.defaulted[name] = get_args(hints[name])[0]
            value = self._value(hints[name], "Stored" if has_defaults else "", is_whole)
            properties[name] = value if name in kind._found_by else or_null(value)
            # The reason of a record that is not whole may stand in its defaults.
            if is_whole and name not in kind._found_by and type(None) not in get_args(hints[name]):
                reasons[name] = {
                    "if": {"properties": {name: {"type": "null"}}},
                    "then": {"required": ["unknown"], "properties": {"unknown": {"required": [name]}}},
                }
        properties["unknown"] = described(
            "Why each of these fields could not be read.", by_name(TEXT if is_whole else or_null(TEXT))
        )
        required = [it for it in kind._found_by if is_whole or (form == "Stored" and it in ALWAYS_WRITTEN)]
        record = fields({name: properties.pop(name) for name in required}, properties)
        return {**record, "dependentSchemas": reasons} if reasons else record

    def _value(self, hint: Any, form: _Form, is_whole: bool) -> Schema:
        """`form` is that of the records in it, and `is_whole` tells of the record that holds it."""
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is Annotated:
            return {**TEXT, "pattern": f"^{_PATTERNS[hint]}$"} if hint in _PATTERNS else TEXT
        if origin is list:
            return list_of(self._value(arguments[0], form, True))
        if origin is dict:
            # Null takes a key of the default away.
            value = self._value(arguments[1], form, True)
            return by_name(value if is_whole else or_null(value))
        if type(None) in arguments:
            return or_null(self._value(arguments[0], form, is_whole))
        return self.define(hint, form) if issubclass(hint, Record) else _PLAIN[hint]
