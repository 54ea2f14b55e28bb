"""Faults to plant in a lab."""

from collections.abc import Callable
from functools import partial

from railwright.lab import layout
from railwright.lab.cluster import Lab
from railwright.lab.network import plug
from railwright.lab.processes import LabError

_UNDO_FOLDER = "/run/lab-faults"
_LIMITS = "/etc/security/limits.d/99-lab-fault.conf"
_LOST_PERCENT = 3
_PLACEHOLDER = "198.51.100.1/32"


def _link_down(lab: Lab, host: str, rail: str) -> None:
    lab.guest(host).monitor("set_link", name=rail, up=False)
    # The guest's kernel takes up to a second to notice.
    lab.wait_for(host, f"! grep -qx 1 /sys/class/net/{rail}/carrier")


def _cable_cut(lab: Lab, host: str, rail: str) -> None:
    """Drop all traffic of a rail, while the link stays up."""
    lab.namespace.ip([f"link set dev {lab.guest(host).node.tap(rail)} nomaster"])


def _switch_mtu(lab: Lab, host: str, rail: str) -> None:
    lab.namespace.ip([f"link set dev {lab.guest(host).node.tap(rail)} mtu 1500"])


def _slow_link(lab: Lab, host: str, rail: str) -> None:
    """Limit a rail's bandwidth toward the host."""
    lab.namespace.shape({lab.guest(host).node.tap(rail): layout.SLOW_MBPS})


def _slow_uplink(lab: Lab, host: str, rail: str) -> None:
    if lab.leaves < 2:
        raise LabError(
            "A lab with one leaf has no uplink. Start one with `railwright lab up --nodes 4 --leaves 2`."
        )
    _shape_uplink(lab, lab.guest(host).node.leaf, 2 * layout.SLOW_MBPS)


def _shape_uplink(lab: Lab, leaf: str, mbps: int | None) -> None:
    near, far = layout.uplink(leaf)
    lab.namespace.shape({near: mbps})
    lab.routers.get(leaf, lab.namespace).shape({far: mbps})


def _spine_link_drops(percent: int, lab: Lab, host: str, rail: str) -> None:
    """Drop a share of the packets, both ways, on the link between the host's leaf and the last spine."""
    if not lab.spines:
        raise LabError(
            "The lab has no spines. Start one with `railwright lab up --nodes 4 --leaves 2 --spines 4`."
        )
    leaf, share = lab.guest(host).node.leaf, f"numgen random mod 100 <= {percent - 1}"
    chains = "".join(
        f"chain on_{hook} {{ type filter hook {hook} priority 0; {way} {leaf} {share} drop; }}; "
        for hook, way in (("prerouting", "iifname"), ("postrouting", "oifname"))
    )
    lab.routers[layout.spine_names(lab.spines)[-1]].run("nft", f"table ip faults {{ {chains}}}")


def _packet_loss(lab: Lab, host: str, rail: str) -> None:
    tap = lab.guest(host).node.tap(rail)
    drop(lab, *(f"{way} {tap} numgen random mod 100 < {_LOST_PERCENT}" for way in ("iifname", "oifname")))


def drop(lab: Lab, *matches: str) -> None:
    """Have the lab's switches drop the packets that any of these nftables expressions match."""
    rules = "".join(f"{match} drop; " for match in matches)
    chain = f"chain losses {{ type filter hook forward priority 0; {rules}}}"
    lab.namespace.run("nft", f"table bridge faults {{ {chain}; }}")


def _in_guest(lab: Lab, host: str, name: str, script: str) -> None:
    """Run a fault's script in a guest, and save the undo commands that the first run prints."""
    kept = f"{_UNDO_FOLDER}/{name}"
    keep_undo = f'undo=$(set -e; {script}\n); test -e {kept} || echo "$undo" >{kept}'
    lab.run(host, f"set -e; mkdir -p {_UNDO_FOLDER}; {keep_undo}")


def _forget_neighbours(lab: Lab) -> None:
    for host in lab.guests:
        lab.run(host, "; ".join(f"ip neighbour flush dev {rail}" for rail in layout.RAILS))


def _arp_flux(lab: Lab, host: str, rail: str) -> None:
    """Restore Linux's ARP defaults, with which every port answers for every address."""
    settings = " ".join(f"/proc/sys/net/ipv4/conf/*/arp_{name}" for name in ("ignore", "announce", "filter"))
    script = f'for file in {settings}; do echo "echo $(cat $file) >$file"; echo 0 >$file; done'
    _in_guest(lab, host, "arp-flux", script)
    _forget_neighbours(lab)


def _memlock(lab: Lab, host: str, rail: str) -> None:
    lab.run(host, f"printf '%s - memlock 64\\n' '*' root >{_LIMITS}")


def _gid_shift(lab: Lab, host: str, rail: str) -> None:
    """Move a rail's GID index, by re-adding its address while another address holds the slot."""
    if not lab.run(host, f"ip -4 -oneline address show dev {rail}").strip():
        raise LabError(f"{rail} of {host} has no IPv4 address to move. Provision the lab first.")
    script = f"{_readdress(rail, _PLACEHOLDER)}; cat <<'END'\n{_readdress(rail)}\nEND"
    _in_guest(lab, host, f"gid-shift-{rail}", script)


def _readdress(rail: str, placeholder: str = "") -> str:
    """Return a script that re-adds a rail's address and routes. Gateway routes need the second restore."""
    occupy = f"ip address add {placeholder} dev {rail}" if placeholder else "true"
    release = f"ip address delete {placeholder} dev {rail}" if placeholder else "true"
    return f"""address=$(ip -4 -brief address show dev {rail} | awk '{{print $3}}')
ip -4 route save table all dev {rail} >/run/routes
ip address delete $address dev {rail}; {occupy}; ip address add $address dev {rail}; {release}
ip route restore </run/routes; ip route restore </run/routes; rm /run/routes"""


FAULTS: dict[str, Callable[[Lab, str, str], None]] = {
    "link-down": _link_down,
    "cable-cut": _cable_cut,
    "switch-mtu": _switch_mtu,
    "slow-link": _slow_link,
    "packet-loss": _packet_loss,
    "slow-uplink": _slow_uplink,
    "spine-blackhole": partial(_spine_link_drops, 100),
    "spine-loss": partial(_spine_link_drops, _LOST_PERCENT),
    "arp-flux": _arp_flux,
    "memlock": _memlock,
    "gid-shift": _gid_shift,
}
OF_THE_WHOLE_HOST = ("arp-flux", "memlock")


def place(fault: str, host: str, rail: str) -> str:
    if fault == "slow-uplink":
        return f"the leaf of {host}"
    if fault.startswith("spine-"):
        return f"the link between the leaf of {host} and the last spine"
    return host if fault in OF_THE_WHOLE_HOST else f"{rail} of {host}"


def plant(lab: Lab, fault: str, host: str, rail: str) -> None:
    if fault not in FAULTS:
        raise LabError(f"There is no fault {fault!r}. The faults are {', '.join(FAULTS)}.")
    if rail not in layout.RAILS:
        raise LabError(f"There is no rail {rail!r}. The rails are {', '.join(layout.RAILS)}.")
    FAULTS[fault](lab, host, rail)


def fix_cables(lab: Lab) -> None:
    for switches in lab.namespace, *lab.routers.values():
        switches.run("nft", "flush ruleset")
    for guest in lab.guests.values():
        node = guest.node
        lab.namespace.ip([plug(node, rail) for rail in layout.RAILS])
        lab.namespace.shape(dict.fromkeys(map(node.tap, layout.RAILS), layout.LINK_MBPS))
        if lab.leaves > 1:
            _shape_uplink(lab, node.leaf, None)
        for rail in layout.RAILS:
            guest.monitor("set_link", name=rail, up=True)


def heal(lab: Lab) -> None:
    fix_cables(lab)
    for host in lab.guests:
        lab.wait_for(host, "! grep -qsx 0 /sys/class/net/rail*/carrier")
        # The limit's file outlasts a reboot, which ends the other faults.
        undo = f"for undo in {_UNDO_FOLDER}/*; do test ! -e $undo || sh -e $undo; done"
        lab.run(host, f"set -e; {undo}; rm -rf {_UNDO_FOLDER} {_LIMITS}")
    _forget_neighbours(lab)
