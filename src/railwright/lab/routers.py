"""A lab's routed leaves and spines. Each is a network namespace, and the kernel's ECMP picks the paths."""

from collections.abc import Mapping, Sequence

from railwright.lab import layout
from railwright.lab.network import Namespace

# As switches do: hash on addresses and ports, and answer a traceroute from the port that it came in by.
_SETTINGS = {
    "ip_forward": 1,
    "fib_multipath_hash_policy": 1,
    "icmp_errors_use_inbound_ifaddr": 1,
    "icmp_ratelimit": 0,
    "conf/all/rp_filter": 0,
    "conf/default/rp_filter": 0,
}


def cable(lab: Namespace, routers: Mapping[str, Namespace], leaves: Sequence[str]) -> None:
    """Give each leaf's bridge its router, and cable each of those to every spine."""
    spines = [name for name in routers if name not in leaves]
    for router in routers.values():
        router.run(
            "sh", "-ec", "; ".join(f"echo {on} >/proc/sys/net/ipv4/{key}" for key, on in _SETTINGS.items())
        )
    for leaf in leaves:
        bridge_end, router_end = layout.uplink(leaf)
        lab.ip([_veth(bridge_end, router_end, routers[leaf]), f"link set dev {bridge_end} master {leaf}"])
        commands = [f"link set dev {router_end} up"]
        commands += [f"address add {layout.gateway(leaf, rail)}/24 dev {router_end}" for rail in layout.RAILS]
        next_hops = ""
        for spine in spines:
            leaf_address, spine_address = layout.spine_link(leaf, spine)
            # Each interface is named for the switch at its far end.
            commands += [_veth(spine, leaf, routers[spine]), f"address add {leaf_address}/31 dev {spine}"]
            next_hops += f" nexthop via {spine_address}"
        routers[leaf].ip(commands)
        for spine in spines:
            leaf_address, spine_address = layout.spine_link(leaf, spine)
            routes = [
                f"route add {layout.rail_subnet(leaf, rail)} via {leaf_address}" for rail in layout.RAILS
            ]
            routers[spine].ip(
                [f"link set dev {leaf} up", f"address add {spine_address}/31 dev {leaf}", *routes]
            )
        routers[leaf].ip([f"route add {layout.RAIL_NETWORK}{next_hops}"])


def _veth(near: str, far: str, far_namespace: Namespace) -> str:
    peer = f"peer name {far} mtu {layout.SWITCH_MTU} netns {far_namespace.holder.pid}"
    return f"link add name {near} mtu {layout.SWITCH_MTU} up type veth {peer}"
