"""InfiniBand for SSH hosts: each rail is a subnet of its own, and scripts answer for its tools."""

from railwright.node.collect import collect
from railwright.testing import Tree
from support.cabling import Wiring

RAILS, HOSTS_A_LEAF = 2, 32
# Each is called with `-C DEVICE` first.
TOOLS = {
    "ibnetdiscover": "cat /srv/shared/$2.txt",
    "sminfo": "echo 'sminfo: sm lid 1 sm guid 0x1, activity count 7 priority 15 state 3 SMINFO_MASTER'",
    "saquery": "true",
    "perfquery": "echo PortSelect:....1; echo SymbolErrorCounter:....$(cat /srv/shared/$2.errors)",
}


def infiniband_server(host, address):
    tree = Tree(host, cpus_per_numa=2)
    tree.netdev("eth0", f"{address}/16")
    for _ in range(RAILS):
        tree.switch().nic()
    return tree


def cable(hosts):
    """The `prepare` of SshHosts."""
    wirings = [Wiring() for _ in range(RAILS)]
    for number, host in enumerate(hosts.names):
        for rail, device in enumerate(collect(hosts.disk(host) / "srv/tree").rdma):
            wiring, leaf = wirings[rail], f"leaf{number // HOSTS_A_LEAF}-{rail}"
            wiring.guids[adapter := f"{host} {device.name}"] = int(device.node_guid.replace(":", ""), 16) - 1
            if leaf not in wiring.guids:
                wiring.guids[leaf] = (number + 1 << 8) + (rail << 4)
                wiring.guids[f"spine{rail}"] = rail + 1 << 4
                wiring.join(leaf, f"spine{rail}", "4xNDR")
            wiring.join(adapter, leaf, "4xNDR")
        (programs := hosts.disk(host) / "usr/local/bin").mkdir(parents=True)
        for name, script in TOOLS.items():
            (programs / name).write_text(f"#!/bin/sh\n{script}\n")
            (programs / name).chmod(0o755)
    for rail, wiring in enumerate(wirings):
        (hosts.shared / f"mlx5_{rail}.txt").write_text(wiring.full())
        (hosts.shared / f"mlx5_{rail}.errors").write_text("0")
