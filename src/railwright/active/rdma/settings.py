"""The inventory's settings for RDMA traffic."""

import re
from typing import cast

from railwright.active.protocol import Variables
from railwright.errors import InputError
from railwright.fleet.expectations import expected_of
from railwright.node.worker.settings import TrafficSettings

# The value that leaves each setting to the node, and the range of its other values.
_SETTINGS = {
    "traffic_class": ("", range(256)),
    "service_level": ("", range(16)),
    "queue_pairs": ("0", range(1, 65)),
    "message_kib": ("0", range(4, 8193)),
}


def traffic_settings(host: str, variables: Variables) -> TrafficSettings:
    """Return the settings that a host's variables give. Raises InputError."""
    settings = {}
    if pkey := expected_of(host, [], variables["railwright_expect"]).stated.get("pkey"):
        settings["pkey"] = pkey
    for name, (unset, allowed) in _SETTINGS.items():
        given = variables[f"railwright_{name}"]
        if (text := unset if given is None else str(given).strip()) == unset:
            continue
        is_number = re.fullmatch(r"0|[1-9][0-9]{0,5}|0[xX][0-9a-fA-F]{1,4}", text)
        if not is_number or int(text, 0) not in allowed:
            span = f"from {allowed[0]} to {allowed[-1]}"
            raise InputError(f"railwright_{name} of {host} must be a number {span}. It is {text[:40]!r}.")
        settings[name] = int(text, 0)
    return cast(TrafficSettings, settings)
