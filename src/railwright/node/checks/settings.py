"""The NCCL and UCX variables that jobs inherit from the system's files and from their user's own."""

from __future__ import annotations

import fnmatch
import ipaddress
import re
from collections.abc import Iterator
from typing import Callable, Optional

from ..model import Netdev, Setting
from ..nccl_choices import NcclList, is_on
from ..record import UnknownField
from ..ucx_choices import UcxList
from .core import FAILS_OR_WARNS, Problem, against, check
from .finding import Part
from .view import Node, Port

_SHOW_SETTING = "grep -n {variable} {file}"
# The user's own files that take effect after the system's, and the system's files that each overrides.
_LOGIN_FILES = r"/etc/(environment|profile.*|(bash\.)?bashrc|nccl\.conf|ucx/ucx\.conf)"
_OVERRIDES = {
    ".nccl.conf": r"/etc/nccl\.conf",
    "ucx.conf": r"/etc/ucx/ucx\.conf",
}
# A login reads only the first of these. Its shell may skip ~/.bashrc, which therefore overrides nothing.
_PROFILES = (".bash_profile", ".bash_login", ".profile")


def _settings(*names: str) -> Callable[[Node], Iterator[tuple[Part, Setting]]]:
    def each(node: Node) -> Iterator[tuple[Part, Setting]]:
        settings = effective_settings(node) if node.devices else []
        for setting in settings:
            # Only a shell knows what it would expand.
            if setting.name in names and not re.search(r"[$`]|^$", setting.get("value", "?")):
                yield Part("setting", setting.name), setting

    return each


def effective_settings(node: Node) -> list[Setting]:
    """Return each file's value for each variable, except values that the user's own files override.

    Which of the files a job reads depends on how it was started, so all of them count.
    """
    system, by_file = node.snapshot.system, dict[tuple[str, str], list[Setting]]()
    for setting in system.settings:
        possible = by_file.setdefault((setting.name, setting.file), [])
        if setting.get("is_conditional"):
            possible.append(setting)
        # NCCL keeps the first value in its own files, and everything else the last.
        elif not (possible and setting.file.endswith("nccl.conf")):
            possible[:] = [setting]
    settings, user = [setting for possible in by_file.values() for setting in possible], system.get("user")
    own_files = {file: file.rpartition("/")[2] for file in (user.get("files", []) if user else [])}
    profile = next((name for name in _PROFILES if name in own_files.values()), "")
    for own in [setting for setting in settings if setting.file in own_files]:
        overridden = {**_OVERRIDES, profile: _LOGIN_FILES}.get(own_files[own.file])
        if overridden and not own.get("is_conditional") and not re.search(r"[$`]", own.get("value", "$")):
            settings = [
                other
                for other in settings
                if other.name != own.name or not re.fullmatch(overridden, other.file)
            ]
    return settings


def _problem(setting: Setting, what: str, expected: object, **more: object) -> Problem:
    """Return a setting's problem. A conditional or unexported value may not reach a job, so it only warns."""
    evidence = against(setting.value, expected, "hardware", file=setting.file, variable=setting.name, **more)
    summary = f"{setting.name}={setting.value} in {setting.file} {what}"
    if setting.get("is_conditional"):
        return Problem(f"{summary}, if it takes effect", evidence, "warn")
    return Problem(summary, evidence)


def _lacking(setting: Setting, absent: list[str], ports: list[str]) -> Problem:
    return _problem(setting, f"names {', '.join(absent)}, which the host lacks", ports, absent=absent)


def _nccl_devices(setting: Setting, node: Node) -> Optional[Problem]:
    listed, ports = NcclList(setting.value), node.snapshot.ports()
    absent = [
        term
        for term in listed.terms
        if not listed.excludes and not any(listed.matches(term, port.device, port.number) for port in ports)
    ]
    if absent:
        return _lacking(setting, absent, [port.name for port in ports])
    if node.rails and not any(listed.selects(port.device.name, port.record.number) for port in node.rails):
        return _problem(setting, "selects no rail", [port.name for port in node.rails])
    return None


def _ucx_devices(setting: Setting, node: Node) -> Optional[Problem]:
    listed = UcxList(setting.value)
    names = [f"{port.device}:{port.number}" for port in node.snapshot.ports()]
    devices = [device.name for device in node.devices]
    known = [*names, *devices, *(netdev.name for netdev in node.snapshot.netdevs)]
    absent = [term for term in listed.terms if not listed.excludes and not fnmatch.filter(known, term)]
    if absent:
        return _lacking(setting, absent, names)
    rails = [f"{port.device.name}:{port.record.number}" for port in node.rails]
    if rails and not any(listed.selects_port(port.device.name, port.record.number) for port in node.rails):
        uses_rdma = any(listed.selects_port(port.device, port.number) for port in node.snapshot.ports())
        return _problem(setting, f"selects no rail{'' if uses_rdma else ', so UCX uses TCP'}", rails)
    if bare := [name for name in devices if name in listed.terms and not listed.excludes]:
        what = f"names {', '.join(bare)} with no port, which only the newest UCX accepts"
        return _problem(setting, what, names)._replace(status="warn")
    return None


@check(
    "settings.devices",
    each=_settings("NCCL_IB_HCA", "UCX_NET_DEVICES"),
    fix="Correct or remove {part}. `railwright topology RUN --format env` prints each host's values.",
    severity=FAILS_OR_WARNS,
    commands=(_SHOW_SETTING, "ibv_devinfo -l"),
)
def devices(setting: Setting, node: Node) -> Optional[Problem]:
    """A job that is told to use a device which the host lacks runs on fewer rails, or on TCP. So does one
    that is given no rail, as by a list of Ethernet interfaces. To UCX a pattern selects nothing.
    Excluding an absent device passes."""
    return (_nccl_devices if setting.name == "NCCL_IB_HCA" else _ucx_devices)(setting, node)


def _wrong_with_slot(port: Port, index: int) -> Optional[str]:
    gid = next((gid for gid in port.record.gids if gid.index == index), None)
    if gid is None:
        return "an empty slot"
    if gid.is_link_local:
        return "a link-local GID"
    return None if gid.type == "RoCE v2" else "a RoCE v1 GID"


@check(
    "settings.gid",
    each=_settings("NCCL_IB_GID_INDEX", "UCX_IB_GID_INDEX"),
    fix="Remove the pinned index: NCCL from 2.21, and UCX, choose each port's GID themselves.",
    severity=FAILS_OR_WARNS,
    commands=(_SHOW_SETTING,),
)
def gid_index(setting: Setting, node: Node) -> Optional[Problem]:
    """A pinned GID index must hold a routable RoCE v2 GID on every RoCE rail. Indexes move when addresses
    come and go."""
    if not re.fullmatch(r"[0-9]{1,5}", setting.value):
        return None  # "auto" or -1
    addressed = [port for port in node.roce_rails if port.job_gid]
    wrong = {port: what for port in addressed if (what := _wrong_with_slot(port, int(setting.value)))}
    if not wrong:
        return None
    port, what = next(iter(wrong.items()))
    problem = _problem(setting, f"points at {what}", port.job_gid and port.job_gid.index)
    if len(wrong) == 1 and len(addressed) > 1:
        return problem._replace(part=port.part)
    return problem._replace(affected=[port.part for port in wrong])


def _is_local(netdev: Netdev, node: Node) -> bool:
    """Return whether an interface is host-local: loopback, a virtual bridge, or a BMC's USB link."""
    if netdev.get("kind") == "bridge":
        members = (node.netdevs.get(name) for name in netdev.lower)
        return not any(member and member.get("kind") != "virtual" for member in members)
    addresses = [ipaddress.ip_interface(address) for address in netdev.get("addresses", [])]
    return netdev.name == "lo" or (bool(addresses) and all(address.is_link_local for address in addresses))


def _socket_choices(node: Node) -> Iterator[tuple[Part, Optional[Setting]]]:
    yield from _settings("NCCL_SOCKET_IFNAME")(node)
    uses_nccl = node.gpus and node.devices
    if uses_nccl and all(setting.name != "NCCL_SOCKET_IFNAME" for setting in effective_settings(node)):
        yield Part("setting", "NCCL_SOCKET_IFNAME"), None


def _first_selected(value: str, node: Node) -> Optional[Netdev]:
    """Return the interface that NCCL picks: the first that is up in the kernel's order, IPv4 first."""
    listed = NcclList(value)
    usable = [
        netdev
        for netdev in node.snapshot.netdevs
        if listed.selects(netdev.name) and netdev.get("state") != "down" and netdev.get("addresses", True)
    ]
    if len({_is_local(netdev, node) for netdev in usable}) > 1:
        usable.sort(key=lambda netdev: (all(":" in address for address in netdev.addresses), netdev.index))
    return usable[0] if usable else None


@check(
    "settings.socket",
    each=_socket_choices,
    fix="Set NCCL_SOCKET_IFNAME to an interface on which the hosts reach each other.",
    severity=FAILS_OR_WARNS,
    commands=(_SHOW_SETTING, "ip -brief address"),
)
def socket_interface(setting: Optional[Setting], node: Node) -> Optional[Problem]:
    """NCCL starts over one interface, and hangs if peers cannot reach it: a bridge of containers, or a BMC's
    USB link. The one that it would pick is judged, so a docker0 that it would pass over does no harm."""
    wanted = "an interface that peers reach"
    if setting is None:
        picked = _first_selected("ib", node) or _first_selected("^docker,lo,virbr", node)
        if picked is None or not _is_local(picked, node):
            return None
        summary = f"NCCL would start over {picked.name}, which peers cannot reach"
        return Problem(summary, against(picked.name, wanted, "rule"))
    picked = _first_selected(setting.value, node)
    if picked is None:
        return _problem(setting, "selects no interface that is up and has an address", wanted)
    if _is_local(picked, node):
        return _problem(setting, f"selects {picked.name}, which peers cannot reach", wanted)
    return None


@check(
    "settings.traffic_class",
    each=_settings("NCCL_IB_TC", "UCX_IB_TRAFFIC_CLASS"),
    fix="Set {part} to the lossless class: four times its DSCP, plus 2 for ECN.",
    severity=FAILS_OR_WARNS,
    commands=(_SHOW_SETTING,),
)
def traffic_class(setting: Setting, node: Node) -> Optional[Problem]:
    """Where the rails keep a lossless priority, a job whose DSCP maps to another loses packets under load,
    and ends with "retry exceeded". A fabric with no PFC passes."""
    if not re.fullmatch(r"[0-9]{1,3}", setting.value):
        return None
    dscp, lossy = int(setting.value) >> 2, {}
    for port in node.roce_rails:
        netdevs = (node.netdevs.get(name) for name in port.netdev_names if not port.is_software)
        for netdev in filter(None, netdevs):
            if netdev.pfc_priorities and netdev.dscp_priorities:
                priority = netdev.dscp_priorities.get(str(dscp), dscp >> 3)
                if priority not in netdev.pfc_priorities:
                    lossy[port.part] = priority, netdev.pfc_priorities
    if not lossy:
        return None
    priority, lossless = next(iter(lossy.values()))
    problem = _problem(setting, f"gives DSCP {dscp} and priority {priority}, which has no PFC", lossless)
    return problem._replace(affected=list(lossy))


def _transport_settings(node: Node) -> Iterator[tuple[Part, Optional[Setting]]]:
    if not node.rails:
        return
    yield from _settings("NCCL_IB_DISABLE", "NCCL_NET", "UCX_TLS")(node)
    user = node.snapshot.system.get("user")
    if user and "files" in user.unknown:
        yield Part("setting", f"environment of {user.name}"), None


@check(
    "settings.transport",
    each=_transport_settings,
    fix="Remove {part} from that file.",
    severity=FAILS_OR_WARNS,
    commands=(_SHOW_SETTING,),
)
def transport(setting: Optional[Setting], node: Node) -> Optional[Problem]:
    """A variable left over from debugging can put every job on TCP: NCCL_IB_DISABLE other than 0,
    NCCL_NET=Socket, or a UCX_TLS that leaves no RDMA transport which the rails have. Like any variable, it
    only warns where a script sets it under a condition or does not export it. NCCL_IB_DISABLE passes on EFA,
    which NCCL reaches through a plug-in."""
    if setting is None:
        raise UnknownField(node.snapshot.system.get("user").unknown["files"])
    if setting.name == "UCX_TLS":
        drivers = {port.device.get("driver") for port in node.rails}
        is_off = not any(map(UcxList(setting.value).rdma_transports, drivers))
    elif setting.name == "NCCL_IB_DISABLE":
        is_efa = all(port.record.get("link_layer") == "Unknown" for port in node.rails)
        is_off = is_on(setting.value) and not is_efa
    else:
        is_off = setting.value.lower() == "socket"
    return _problem(setting, "turns RDMA off", "unset") if is_off else None


CHECKS = (devices, gid_index, socket_interface, traffic_class, transport)
