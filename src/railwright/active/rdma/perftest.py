"""What it takes to repeat a bandwidth sample with perftest, kept in a finding's evidence as `pair`."""

from collections.abc import Iterable
from typing import TypedDict

from railwright.active.rdma.samples import Sample
from railwright.fabric.ring import End
from railwright.node.checks.commands import filled
from railwright.node.probe.rdma.results import WriteResult
from railwright.node.worker.messages import WorkerAddress
from railwright.store.records import HostResults

_PERFTEST = "ib_write_bw -d {device} -i {port} -p {tcp_port} -F -D 10 --report_gbits"
_OPTIONS = {
    "gid_index": " -x {gid_index}",
    "pkey_index": " --pkey_index={pkey_index}",
    "queue_pairs": " -q {queue_pairs}",
    "message_bytes": " -s {message_bytes}",
    "traffic_class": " --tclass={traffic_class}",
    "service_level": " -S {service_level}",
}
_PERFTEST_PORT = 18515


class PerftestEnd(TypedDict, total=False):
    host: str
    port: str
    gid_index: int
    pkey_index: int
    queue_pairs: int
    message_bytes: int
    traffic_class: int
    service_level: int


class PerftestPair(TypedDict):
    sender: PerftestEnd
    receiver: PerftestEnd
    address: str
    tcp_port: int


class PerftestEnds:
    def __init__(self) -> None:
        self._addresses: dict[str, WorkerAddress | None] = {}
        self._options: dict[End, PerftestEnd] = {}

    def add(self, host: str, results: HostResults, samples: Iterable[Sample] = ()) -> None:
        self._addresses[host] = results.get("control")
        for result in results["loopback"].get("ports", ()) if "loopback" in results else ():
            self._note(End(host, result["port"]), result)
        for sample in samples:
            self._note(sample.source, measured := sample.outcome)
            if "qos" in measured:
                self._options[sample.source] = {
                    **self._options.get(sample.source, {}),
                    "queue_pairs": measured["queue_pairs"],
                    "message_bytes": measured["message_bytes"],
                    "traffic_class": measured["qos"].traffic_class,
                    "service_level": measured["qos"].service_level,
                }

    def _note(self, end: End, result: WriteResult) -> None:
        if "gid_index" in result:
            self._options.setdefault(end, {})["gid_index"] = result["gid_index"]
        if "pkey_index" in result:
            self._options.setdefault(end, {})["pkey_index"] = result["pkey_index"]

    def pair(self, sender: End, receiver: End) -> PerftestPair:
        """The receiver listens on the port after its worker's, which a site's firewall lets through."""
        control = self._addresses.get(receiver.host)
        return {
            "sender": {"host": sender.host, "port": sender.port, **self._options.get(sender, {})},
            "receiver": {"host": receiver.host, "port": receiver.port, **self._options.get(receiver, {})},
            "address": (control and control["address"]) or receiver.host,
            "tcp_port": control["port"] + 1 if control else _PERFTEST_PORT,
        }


def perftest_lines(pair: PerftestPair) -> list[tuple[str, str]]:
    """Return the host and command of the server, and then of the client."""
    lines = []
    for end, ending in (pair["receiver"], ""), (pair["sender"], " {address}"):
        device, _, port = end["port"].partition(":")
        # Both ends must give one load.
        load = {
            key: value for key, value in pair["sender"].items() if key in ("queue_pairs", "message_bytes")
        }
        fields = {**pair, **end, **load, "device": device, "port": port or "1"}
        options = "".join(option for key, option in _OPTIONS.items() if key in fields)
        lines += [(end["host"], line) for line in filled([_PERFTEST + options + ending], fields)]
    return lines if len(lines) == 2 else []
