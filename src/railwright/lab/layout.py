"""The names and addresses of a lab."""

from typing import NamedTuple

MAX_NODES = MAX_SPINES = 8
RAILS = ("rail0", "rail1")
# Each NIC of a guest, and the bridge that its cable goes to in a lab with one leaf.
BRIDGES = {"mgmt0": "management", "rail0": "leaf0", "rail1": "leaf0"}
CONTROLLER_ADDRESS = "192.168.77.1/24"
# The smallest round figure that gives RoCE its full MTU of 4096.
RAIL_MTU = 4200
SWITCH_MTU = 9000
# Far under what emulated guests can do, so that the machine's load does not show in their bandwidth.
LINK_MBPS, THRESHOLD_MBPS, SLOW_MBPS = 20, 14, 5
SPINE = "spine"
RAIL_NETWORK = "10.77.0.0/16"


class LabNode(NamedTuple):
    number: int
    leaf: str = BRIDGES[RAILS[0]]

    @property
    def name(self) -> str:
        return f"node{self.number}"

    @property
    def address(self) -> str:
        return f"192.168.77.{10 + self.number}"

    def mac(self, nic: str) -> str:
        return f"52:54:00:77:{list(BRIDGES).index(nic):02x}:{self.number:02x}"

    def bridge(self, nic: str) -> str:
        return self.leaf if nic in RAILS else BRIDGES[nic]

    def tap(self, nic: str) -> str:
        return f"{self.name}-{nic}"


def first_nodes(count: int, leaves: int = 1) -> list[LabNode]:
    return [LabNode(index + 1, f"leaf{index * leaves // count}") for index in range(count)]


def uplink(leaf: str) -> tuple[str, str]:
    """Return the two ends of the cable from a leaf's bridge to the spine, or to the leaf's own router."""
    return f"{leaf}-up", f"{leaf}-down"


def spine_names(count: int) -> list[str]:
    return [f"{SPINE}{number}" for number in range(count)]


def gateway(leaf: str, rail: str) -> str:
    """Return a routed leaf's address in the subnet that it has for a rail."""
    return f"10.77.{10 * int(leaf[-1]) + RAILS.index(rail)}.254"


def rail_subnet(leaf: str, rail: str) -> str:
    return gateway(leaf, rail).removesuffix("254") + "0/24"


def spine_link(leaf: str, spine: str) -> tuple[str, str]:
    """Return the leaf's and the spine's address on the link between them."""
    return f"10.78.{spine[-1]}.{2 * int(leaf[-1])}", f"10.78.{spine[-1]}.{2 * int(leaf[-1]) + 1}"
