"""The rule that lets a host's peers through its firewall, for every finding of a test that was blocked."""

import contextlib
import ipaddress
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from railwright.active.rdma.stored import ring_results
from railwright.node.checks.finding import Finding
from railwright.node.model import Snapshot
from railwright.node.peer_rule import HIGH_PORTS, ROCE_PORT, Opening
from railwright.node.results import Cause
from railwright.store.records import HostResults

Interface = ipaddress.IPv4Interface | ipaddress.IPv6Interface
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

# More would not fit a command that a person reads before pasting it.
_MOST_SOURCES = 16
# A zone's name starts a line, and its members are indented. The default zone need not be listed as active.
_ZONES = (
    "$({ firewall-cmd --get-default-zone; firewall-cmd --get-active-zones; } | grep -o '^[^ ]*' | sort -u)"
)


def commands_for(firewall: str, sources: Sequence[str], first_port: int = HIGH_PORTS[0]) -> list[str]:
    """Return shell lines that open the ports to the sources, now and for later boots, with no reload."""
    openings = (
        Opening("$peer", "tcp", first_port, HIGH_PORTS[1]),
        Opening("$peer", "udp", ROCE_PORT, ROCE_PORT),
    )
    if firewall == "ufw":
        rules = "; ".join(f"ufw {opening.ufw_rule()}" for opening in openings)
        return [f"for peer in {' '.join(sources)}; do {rules}; done"]
    lines = []
    for version in 4, 6:
        if own := [source for source in sources if ipaddress.ip_network(source).version == version]:
            # firewalld takes a rule's values without their quotes too.
            texts = (opening.rich_rule(version).replace('"', "") for opening in openings)
            rules = " ".join(f'--add-rich-rule="{text}"' for text in texts)
            loops = f"for zone in {_ZONES}; do for peer in {' '.join(own)}; do for keep in --permanent ''; do"
            lines.append(f"{loops} firewall-cmd $keep --zone=$zone {rules}; done; done; done")
    return lines


def _nft_rule(sources: Sequence[str], first_port: int) -> str:
    ports = f"meta l4proto . th dport {{ tcp . {first_port}-{HIGH_PORTS[1]}, udp . {ROCE_PORT} }}"
    families: dict[str, list[str]] = {}
    for source in sources or ["CLUSTER_SUBNET"]:
        families.setdefault("ip6" if ":" in source else "ip", []).append(source)
    rules = (
        f"insert rule inet filter input {family} saddr {{ {', '.join(own)} }} {ports} accept"
        for family, own in families.items()
    )
    return f"nft '{'; '.join(rules)}'"


class FirewallRules:
    """Takes in each host's firewalls and addresses, and then adds the rule to findings."""

    def __init__(self) -> None:
        self._firewalls: dict[str, list[str]] = {}
        self._with_soft_roce: set[str] = set()
        self._addresses: set[str] = set()
        self._first_port = HIGH_PORTS[0]

    def add(self, node: Snapshot, results: HostResults) -> None:
        system = node.get("system")
        found = system.get("firewalls", []) if system else []
        self._firewalls[node.host] = [name for name in ("firewalld", "ufw") if name in found]
        if any(device.get("is_software") for device in node.get("rdma", [])):
            self._with_soft_roce.add(node.host)
        if "control" in results:
            self._first_port = min(self._first_port, results["control"]["port"])
        self._addresses.update(_addresses_in_tests(node, results))

    def with_rule(self, finding: Finding) -> Finding:
        """Return the finding, with the rule where a host's firewall may have caused it."""
        if not self._may_be_blocked(finding):
            return finding
        sources, whom = self._sources
        names = sorted({name for host in finding.hosts for name in self._firewalls.get(host, ())})
        ports = f"TCP ports {self._first_port}-{HIGH_PORTS[1]} and UDP port {ROCE_PORT}"
        rule = f"Let {whom} in on {ports}, which covers every test between hosts"
        evidence = {**finding.evidence, "peer_networks": sources} if sources else finding.evidence
        if not names:
            how = f"With nftables run `{_nft_rule(sources, self._first_port)}`, and save it in nftables.conf."
            return finding._replace(fix=f"{rule}. {how} {finding.fix}", evidence=evidence)
        how = "The command does that" if sources else "The role peer_firewall does that"
        return finding._replace(
            fix=f"{rule}. {how} in {' and '.join(names)}, also for later boots. {finding.fix}",
            evidence={**evidence, "firewalls": names},
            commands=tuple(self._commands(names, sources, bool(finding.host))) or finding.commands,
        )

    def _may_be_blocked(self, finding: Finding) -> bool:
        evidence = finding.evidence
        if finding.check == "rdma.link" and evidence.get("fault") == "dead":
            return any(self._firewalls.get(host) for host in self._with_soft_roce.intersection(finding.hosts))
        return evidence.get("cause") in ("firewall", "closed_port") or evidence.get("direction") == "inbound"

    def _commands(self, firewalls: Sequence[str], sources: Sequence[str], is_one_host: bool) -> list[str]:
        if not sources:
            return []
        if is_one_host:
            return [line for name in firewalls for line in commands_for(name, sources, self._first_port)]
        # A shell line goes to one host, and provisioning to all that a finding has.
        stated = ["enabled=true", "state=added", f"peers={','.join(sources)}"]
        if self._first_port != HIGH_PORTS[0]:
            stated.append(f"tcp_ports={self._first_port}-{HIGH_PORTS[1]}")
        variables = (word for variable in stated for word in ("-e", f"peer_firewall_{variable}"))
        return [shlex.join(["railwright", "provision", "--tags", "peer_firewall", *variables])]

    @cached_property
    def _sources(self) -> tuple[list[str], str]:
        """The hosts' addresses, or their subnets where those are too many, with a phrase that names them."""
        addresses = list(_routable(self._addresses))
        for networks, whom in (
            ((ipaddress.ip_network(address.ip) for address in addresses), "the hosts of this run"),
            ((address.network for address in addresses), "the subnets of this run's hosts"),
        ):
            sources = _collapsed(networks)
            if 0 < len(sources) <= _MOST_SOURCES and not any(source.endswith("/0") for source in sources):
                return sources, whom
        return [], "the cluster's hosts"


def _collapsed(networks: Iterable[Network]) -> list[str]:
    found = set(networks)
    merged: list[Network] = [
        *ipaddress.collapse_addresses(net for net in found if isinstance(net, ipaddress.IPv4Network)),
        *ipaddress.collapse_addresses(net for net in found if isinstance(net, ipaddress.IPv6Network)),
    ]
    return [str(network[0] if network.num_addresses == 1 else network) for network in merged]


def _addresses_in_tests(node: Snapshot, results: HostResults) -> Iterator[str]:
    """Yield the worker's address, those of the rails, and the one from which NCCL would start."""
    netdevs = {netdev.name: netdev.get("addresses", []) for netdev in node.get("netdevs", [])}
    calls = [pairing["nccl"] for pairing in ring_results(results).get("pairings", []) if "nccl" in pairing]
    # A bridge that peers cannot reach is no source of their packets either.
    names = {call.get("interface") for call in calls if call["cause"] != Cause.UNREACHABLE_INTERFACE}
    for port in (port for device in node.get("rdma", []) for port in device.get("ports", [])):
        names.update((port.get("netdev"), *(gid.get("netdev") for gid in port.get("gids", []))))
    control = str(results["control"]["address"]) if "control" in results else ""
    own = [text for texts in netdevs.values() for text in texts if text.partition("/")[0] == control]
    yield from own or [control]
    yield from (text for name in names for text in netdevs.get(name, ()))


def _routable(texts: Iterable[str]) -> Iterator[Interface]:
    for text in texts:
        with contextlib.suppress(ValueError):
            address = ipaddress.ip_interface(text)
            # A scope is free text, and would reach the command.
            if "%" not in text and not address.is_link_local and not address.is_loopback:
                yield address
