"""The options that hold for a whole run."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from railwright.errors import InputError

_LONGEST_SOAK_SECONDS, _LONGEST_PROBE_SECONDS = 24 * 3600, 20
_MOST_SWEEP_FLOWS = 4096
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d{1,6}(?:\.\d{1,6})?) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?) *"


def soak_seconds(duration: str) -> float:
    text = duration.strip().lower()
    if text in ("", "0"):
        return 0
    if not re.fullmatch(f"(?:{_PART}){{1,4}}", text):
        raise InputError(f"A soak's duration needs a unit, as in 90s, 30m or 1h30m. It is {duration[:40]!r}.")
    seconds = sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_PART, text))
    if seconds > _LONGEST_SOAK_SECONDS:
        raise InputError(f"A soak can last 24 hours at most. It is {duration[:40]!r}.")
    return seconds


class RunOptions(NamedTuple):
    probe_seconds: float = 1.0
    all_pairs: bool = False
    soak_seconds: float = 0
    waits_for_soak: bool = True
    sweep_flows: int = 512
    load_tests: bool = False

    @classmethod
    def of(cls, variables: Mapping[str, Any]) -> "RunOptions":
        seconds = variables["railwright_probe_seconds"]
        if not 0.1 <= seconds <= _LONGEST_PROBE_SECONDS:
            raise InputError(f"railwright_probe_seconds must be from 0.1 to {_LONGEST_PROBE_SECONDS}.")
        soak = soak_seconds(variables["railwright_soak"]), variables["railwright_soak_wait"]
        if not 0 <= (flows := variables["railwright_sweep_flows"]) <= _MOST_SWEEP_FLOWS:
            raise InputError(f"railwright_sweep_flows must be from 0 to {_MOST_SWEEP_FLOWS}.")
        all_pairs = variables["railwright_all_pairs"]
        return cls(seconds, all_pairs, *soak, flows, all_pairs or variables["railwright_load_tests"])
