"""The inventory's `railwright_oversubscription`."""

import re

from railwright.active.protocol import Variables
from railwright.errors import InputError

_NUMBER = r"([0-9]{1,4}(?:\.[0-9]{1,6})?)"
_RATIO = re.compile(f"{_NUMBER}(?: *: *{_NUMBER})?")
# YAML reads an unquoted 1:1 as the number 61, and 2:1 as 121.
_LEAST, _MOST = 0.25, 32


def oversubscription_of(host: str, variables: Variables) -> float | None:
    """Return the ratio that a host's variables declare, or None. Raises InputError."""
    given = variables["railwright_oversubscription"]
    if not (text := "" if given is None else str(given).strip()):
        return None
    if found := _RATIO.fullmatch(text):
        hosts, uplinks = float(found[1]), float(found[2] or 1)
        if uplinks and _LEAST <= hosts / uplinks <= _MOST:
            return hosts / uplinks
    raise InputError(
        f"railwright_oversubscription of {host} must be a ratio from {_LEAST} to {_MOST}, such as 2 or "
        f'"2:1" with its quotes. It is {text[:40]!r}.'
    )
