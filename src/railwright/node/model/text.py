"""String types with a syntax, which is validated when a snapshot is loaded."""

import ipaddress
import re
from functools import lru_cache
from typing import Annotated

from ..util.cpulist import parse_cpulist

PCI_ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"

# The same texts recur within a snapshot and across a fleet, and checks parse the addresses again.
_parsed_once = lru_cache(maxsize=1024)
ip_interface = _parsed_once(ipaddress.ip_interface)
ipv6_address = _parsed_once(ipaddress.IPv6Address)


@_parsed_once
def _pci_address(text: str) -> None:
    if not re.fullmatch(PCI_ADDRESS, text):
        raise ValueError(text)


@_parsed_once
def _cpu_list(text: str) -> None:
    parse_cpulist(text)


CpuList = Annotated[str, _cpu_list]
PciAddress = Annotated[str, _pci_address]
Ipv6Address = Annotated[str, ipv6_address]
IpInterface = Annotated[str, ip_interface]
IpNetwork = Annotated[str, _parsed_once(ipaddress.ip_network)]
