"""A host's policy routing, indexed so that each of a thousand addresses is looked up at once."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Generic, Optional, TypeVar, Union

from ..model import Route, Rule
from ..rails import Interface
from ..record import UnknownField
from .view import Node

T = TypeVar("T")
Network = Union[ipaddress.IPv4Network, ipaddress.IPv6Network]

_MAIN_TABLE_PRIORITY = 32766


@lru_cache(maxsize=4096)
def network(text: str) -> Network:
    try:
        return ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise UnknownField(f"{text!r} is not a subnet") from None


def subnet_at(address: Interface, prefix: int) -> Network:
    """Return the subnet of that prefix length which holds the address."""
    if prefix == address.network.prefixlen:
        return address.network
    kind = ipaddress.IPv4Network if address.version == 4 else ipaddress.IPv6Network
    return kind((int(address), prefix), strict=False)


class BySubnet(Generic[T]):
    """Values that each belong to a subnet."""

    def __init__(self, entries: Iterable[tuple[Network, T]]) -> None:
        self._values: dict[Network, list[T]] = {}
        for subnet, value in entries:
            self._values.setdefault(subnet, []).append(value)
        self._prefixes = sorted({(subnet.version, subnet.prefixlen) for subnet in self._values}, reverse=True)

    def holding(self, address: Interface) -> Iterator[list[T]]:
        """Yield the values of each subnet that holds the address, longest prefix first."""
        for version, prefix in self._prefixes:
            if version == address.version and (values := self._values.get(subnet_at(address, prefix))):
                yield values


class Routing:
    """A host's rules and routing tables. Raises UnknownField where either was not read."""

    def __init__(self, node: Node) -> None:
        self._rules: BySubnet[Rule] = BySubnet(
            (network(rule.source), rule)
            for rule in node.snapshot.rules
            if rule.source and not rule.out_netdev and rule.priority < _MAIN_TABLE_PRIORITY
        )
        self._routes: dict[str, list[Route]] = {}
        for route in sorted(node.snapshot.routes, key=lambda route: route.metric):
            self._routes.setdefault(route.table, []).append(route)
        self._tables = {
            table: BySubnet((network(route.destination), route) for route in routes)
            for table, routes in self._routes.items()
        }

    def routes_of(self, table: str) -> Sequence[Route]:
        return self._routes.get(table, ())

    def tables_from(self, source: Interface) -> list[str]:
        """Return the tables that source rules select from an address to its own subnet, in their order."""
        rules = (rule for rules in self._rules.holding(source) for rule in rules)
        return [
            rule.table
            for rule in sorted(rules, key=lambda rule: rule.priority)
            if not rule.destination or network(rule.destination).overlaps(source.network)
        ]

    def route_to_own_subnet(self, source: Interface, tables: Iterable[str]) -> Optional[Route]:
        """Return the route that the kernel picks from the first of these tables that has one."""
        for table in (self._tables[name] for name in tables if name in self._tables):
            for routes in table.holding(source):
                return routes[0]
        return None
