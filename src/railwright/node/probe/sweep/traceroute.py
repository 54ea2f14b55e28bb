"""Traces RoCE v2 flows with their own addresses and UDP ports, so that switches hash the probes alike.

It needs no root: the routers' ICMP answers are read from each socket's error queue.
"""

from __future__ import annotations

import contextlib
import ipaddress
import select
import socket
import struct
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Optional, TypedDict

ROCE_PORT = 4791
_TRACEROUTE_PORT = 33434
FIRST_SOURCE_PORT = 0xC000  # a flow label below 16,384 is added to it
_MOST_HOPS = 8
# Switches limit their answers. Linux gives one a second by default.
_FRUITLESS_TRIES, _ANSWER_SECONDS = 3, 1.0
_SPINE_PROBES, _MOST_SPINES, _SPINE_PROBE_SECONDS = 300, 4, 0.02

# From linux/in.h and linux/in6.h, which Python's socket module does not follow.
_IP_RECVERR, _IPV6_RECVERR = 11, 25
_IPV6_FLOWLABEL_MGR, _IPV6_FLOWINFO_SEND, _IPV6_AUTOFLOWLABEL = 32, 33, 70
_IPV6_FL_F_CREATE, _IPV6_FL_S_ANY = 1, 255
# A struct sock_extended_err's origin and ICMP type, for "time exceeded" in each version.
_TIME_EXCEEDED = (2, 11), (3, 3)


class Ends(NamedTuple):
    source_gid: str
    target_gid: str
    netdev: Optional[str]
    traffic_class: int
    labels_ipv6: bool  # whether the adapter puts the flow label into an IPv6 header, as Soft-RoCE does not


class FlowTrace(TypedDict, total=False):
    hops: list[Optional[str]]
    spine_probes: int
    spine_answers: int
    cables: list[str]  # on InfiniBand, in place of the others


def _address(gid: str) -> str:
    address = ipaddress.IPv6Address(gid)
    return str(address.ipv4_mapped or address)


class _Prober:
    def __init__(self, ends: Ends, label: int, port: int = ROCE_PORT) -> None:
        source, target = _address(ends.source_gid), _address(ends.target_gid)
        self._is_ipv6 = ":" in source
        self._socket = probe = socket.socket(
            socket.AF_INET6 if self._is_ipv6 else socket.AF_INET, socket.SOCK_DGRAM
        )
        probe.setblocking(False)
        if ends.netdev:
            with contextlib.suppress(PermissionError):  # before Linux 5.7, only root may
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, ends.netdev.encode())
        probe.bind((source, FIRST_SOURCE_PORT + label if label else 0))
        if self._is_ipv6:
            header_label = label if ends.labels_ipv6 else 0
            self._set_ipv6_options(target, header_label, ends.traffic_class)
            probe.connect((target, port, header_label, 0))
        else:
            probe.setsockopt(socket.IPPROTO_IP, _IP_RECVERR, 1)
            probe.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, ends.traffic_class)
            probe.connect((target, port))

    def _set_ipv6_options(self, target: str, label: int, traffic_class: int) -> None:
        options = {
            _IPV6_RECVERR: 1,
            _IPV6_AUTOFLOWLABEL: 0,
            _IPV6_FLOWINFO_SEND: 1,
            socket.IPV6_TCLASS: traffic_class,
        }
        for option, value in options.items():
            self._socket.setsockopt(socket.IPPROTO_IPV6, option, value)
        if label:
            # A struct in6_flowlabel_req. Where the kernel refuses the lease, connecting fails.
            lease = socket.inet_pton(socket.AF_INET6, target) + struct.pack("!I", label)
            lease += struct.pack("=BBHHHI", 0, _IPV6_FL_S_ANY, _IPV6_FL_F_CREATE, 0, 0, 0)
            self._socket.setsockopt(socket.IPPROTO_IPV6, _IPV6_FLOWLABEL_MGR, lease)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, hop_limit: int) -> None:
        option = (
            (socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS)
            if self._is_ipv6
            else (socket.IPPROTO_IP, socket.IP_TTL)
        )
        self._socket.setsockopt(*option, hop_limit)
        for _ in range(2):  # an answer that has just come makes the next send fail
            with contextlib.suppress(OSError):
                self._socket.send(bytes([hop_limit]))
                return

    def answers(self, hop_limit: int) -> list[Optional[str]]:
        """Return the address of each router that has answered, and None for an answer of the target's."""
        found: list[Optional[str]] = []
        self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)  # which clears it
        with contextlib.suppress(BlockingIOError):
            while True:
                quoted, errors, _, _ = self._socket.recvmsg(1, 512, socket.MSG_ERRQUEUE)
                # Some routers quote no payload, and their late answers cannot be told from timely ones.
                for _, _, error in errors if quoted in (b"", bytes([hop_limit])) else ():
                    sender = ipaddress.ip_address(error[24:40] if self._is_ipv6 else error[20:24])
                    found.append(str(sender) if (error[4], error[5]) in _TIME_EXCEEDED else None)
        return found


def _ask(probers: Iterable[_Prober], hop_limit: int, tries: int) -> dict[_Prober, Optional[str]]:
    """Return the answer to each prober that gets one. Only the tries that bring no new answer count."""
    answered: dict[_Prober, Optional[str]] = {}
    silent, readable = {prober.fileno(): prober for prober in probers}, select.poll()
    for descriptor in silent:
        readable.register(descriptor, select.POLLERR)
    while silent and tries:
        for prober in silent.values():
            prober.send(hop_limit)
        deadline, before = time.monotonic() + _ANSWER_SECONDS, len(silent)
        while silent and (left := deadline - time.monotonic()) > 0:
            for descriptor, _ in readable.poll(1000 * left):
                if answers := silent[descriptor].answers(hop_limit):
                    answered[silent.pop(descriptor)] = answers[0]
                    readable.unregister(descriptor)
        tries -= len(silent) == before
    return answered


def _routers_between(ends: Ends) -> int:
    """Count the routers with an ordinary traceroute. A probe must never reach the target's RoCE port."""
    probers, routers = [_Prober(ends, 0, _TRACEROUTE_PORT) for _ in range(4)], 0
    for hop_limit in range(1, _MOST_HOPS):
        answers = _ask(probers, hop_limit, 1).values()
        if None in answers:
            return hop_limit - 1
        if answers:
            routers = hop_limit
        elif hop_limit > routers + 1:
            break
    return routers


def trace(ends: Ends, labels: Sequence[int]) -> list[FlowTrace]:
    """Trace each label. One whose source port is taken gets no hops."""
    probers: dict[int, _Prober] = {}
    for label in labels:
        with contextlib.suppress(OSError):
            probers[label] = _Prober(ends, label)
    routers = _routers_between(ends)
    by_hop = [_ask(probers.values(), hop_limit, _FRUITLESS_TRIES) for hop_limit in range(1, routers + 1)]
    traces = {
        prober: FlowTrace(hops=[answers.get(prober) for answers in by_hop]) for prober in probers.values()
    }
    if routers > 2:
        by_spine = {spine: prober for prober in probers.values() if (spine := by_hop[1].get(prober))}
        for prober, answers in _probe_spines(list(by_spine.values())[:_MOST_SPINES]).items():
            traces[prober].update({"spine_probes": _SPINE_PROBES, "spine_answers": answers})
    for prober in probers.values():
        prober.close()
    return [traces[probers[label]] if label in probers else {} for label in labels]


def _probe_spines(probers: Sequence[_Prober]) -> dict[_Prober, int]:
    """Count each spine's answers to many probes. A lossy link lets single probes through."""
    counts = dict.fromkeys(probers, 0)
    for turn in range(_SPINE_PROBES if probers else 0):
        for prober in probers:
            prober.send(2)
        time.sleep(_SPINE_PROBE_SECONDS if turn + 1 < _SPINE_PROBES else _ANSWER_SECONDS)
        for prober in probers:
            counts[prober] += len(prober.answers(2))
    return {prober: min(count, _SPINE_PROBES) for prober, count in counts.items()}
