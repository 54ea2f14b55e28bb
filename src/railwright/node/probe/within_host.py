"""The tests that need no other host, one after the other."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..collect import collect
from ..survey import SECONDS, survey
from . import measuring, pkeys
from .busy import take_node
from .gpu_suite import Suite
from .outcome import outcome


def take_parts(options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """`options` are those of the module `host_tests`."""
    results = {}
    for name, take in ("cuda", _gpus), ("loopback", _ports), ("survey", _subnets):
        if options[name] is not None:
            try:
                results[name] = take(options, options[name])
            except Exception as error:
                results[name] = outcome("unknown", "module_failed", f"{type(error).__name__}: {error}"[:2000])
    return results


def _gpus(options: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    suite = Suite(**asked)
    suite.require_sound()
    return take_node(options, reports_gpus=True) or suite.run(collect(asks_gpus=False))


def _ports(options: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """The node is taken anew, since a job may have started during hours of GPU tests."""
    pkey = pkeys.parse_key(str(asked["pkey"])) if asked.get("pkey") else None
    return take_node(options) or measuring.loopback(collect(asks_gpus=False), asked.get("rails", ()), pkey)


def _subnets(options: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    return {"survey": survey(asked["survey"], asked.get("managers", ()), asked.get("timeout", SECONDS))}
