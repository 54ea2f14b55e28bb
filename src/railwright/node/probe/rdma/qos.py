"""The traffic class and service level that jobs get on a port, in which the tests send too."""

from __future__ import annotations

import re
from typing import Optional

from ...checks.settings import effective_settings
from ...checks.view import Node
from ...model import RdmaPort, Snapshot
from ...model.network import NOT_FORCED
from ...rails import netdevs_of
from ...worker.settings import TrafficSettings
from .results import Qos

_USUAL_DSCP = 26
_ECN_CAPABLE = 2
# NCCL reads numbers as C does, in three bases.
_C_NUMBER = re.compile(r"(0[xX][0-9a-fA-F]{1,2})|(0[0-7]{0,3})|[1-9][0-9]{0,2}")
_Choice = Optional[tuple[int, str]]  # a value and where it comes from


def qos_of(node: Snapshot, port: RdmaPort, settings: TrafficSettings) -> Qos:
    """Take each value from the inventory, else NCCL's and UCX's settings, else the lossless priority."""
    lossless_class, lossless_level = _lossless(node, port)
    forced, of_rdma_cm = port.get("forced_traffic_class"), port.get("rdma_cm_traffic_class")
    classes = (
        _choice(None if forced == NOT_FORCED else forced, "the driver"),
        _choice(settings.get("traffic_class"), "the inventory"),
        *(_variable(node, name, 255) for name in ("NCCL_IB_TC", "UCX_IB_TRAFFIC_CLASS")),
        _choice(lossless_class, "the lossless priority"),
        _choice(of_rdma_cm or None, "rdma_cm"),
    )
    levels = (
        _choice(settings.get("service_level"), "the inventory"),
        *(_variable(node, name, 15) for name in ("NCCL_IB_SL", "UCX_IB_SL")),
        _choice(lossless_level, "the lossless priority"),
    )
    default = 0, Qos().traffic_class_from
    traffic_class, level = (next(filter(None, choices), default) for choices in (classes, levels))
    return Qos(*traffic_class, *level)


def _choice(value: Optional[int], source: str) -> _Choice:
    return None if value is None else (value, source)


def _variable(node: Snapshot, name: str, most: int) -> _Choice:
    """Return a variable's number. The environment overrides the libraries' own files."""
    system = node.get("system")
    settings = effective_settings(Node(node)) if system and system.get("settings") else []
    own = [setting for setting in reversed(settings) if setting.name == name]
    own.sort(
        key=lambda line: (bool(line.get("is_conditional")), line.file.endswith(("nccl.conf", "ucx.conf")))
    )
    for setting in own:
        if found := _C_NUMBER.fullmatch(setting.get("value", "").strip()):
            value = int(found[0], 16 if found[1] else 8 if found[2] else 10)
            return (value, name) if value <= most else None
    return None


def _lossless(node: Snapshot, port: RdmaPort) -> tuple[Optional[int], Optional[int]]:
    """Return the class that reaches a priority with PFC, and the level too where the port ignores DSCP."""
    names = netdevs_of(node, port) if port.get("link_layer") == "Ethernet" else []
    members = [member for netdev in map(node.netdev, names) if netdev for member in netdev.get("lower", [])]
    for netdev in filter(None, map(node.netdev, [*names, *members])):
        if not (priorities := netdev.get("pfc_priorities")):
            continue
        mapped = netdev.get("dscp_priorities") or {}
        preferred = (port.get("rdma_cm_traffic_class") or 0) >> 2 or _USUAL_DSCP, _USUAL_DSCP
        for dscp in *preferred, *range(64):
            if (priority := mapped.get(str(dscp), dscp >> 3)) in priorities:
                return dscp << 2 | _ECN_CAPABLE, None if mapped else priority
    return None, None
