"""The one firewall rule that the tests between hosts need, as firewalld and ufw spell it."""

from __future__ import annotations

from typing import NamedTuple

# NCCL listens on a port that the kernel picks. The control port and ucx_perftest's lie in this range too.
HIGH_PORTS = 1024, 65535
# An adapter's RoCE goes past the host's firewall, but Soft-RoCE's does not.
ROCE_PORT = 4791
# ufw has no daemon. Its `enable` writes this line, by which it starts at boot.
UFW_SETTINGS, UFW_IS_ON = "etc/ufw/ufw.conf", r"(?mi)^ENABLED=[\"']?yes"


class Opening(NamedTuple):
    """A range of ports that an address or a network may connect to."""

    source: str
    protocol: str
    first: int
    last: int

    def rich_rule(self, ip_version: int) -> str:
        """Return the rule as firewalld lists it."""
        source, ports = f'source address="{self.source}"', f'port port="{self._ports("-")}"'
        return f'rule family="ipv{ip_version}" {source} {ports} protocol="{self.protocol}" accept'

    def ufw_rule(self) -> str:
        """Return the rule as `ufw show added` lists it."""
        return f"allow from {self.source} to any port {self._ports(':')} proto {self.protocol}"

    def _ports(self, dash: str) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}{dash}{self.last}"
