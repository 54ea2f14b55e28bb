"""The files through which ssh and Ansible reach a lab."""

import secrets
import shlex
from pathlib import Path

import yaml

from railwright.lab import layout
from railwright.lab.network import Namespace

FILES = ("inventory", "ssh_config", "known_hosts")


def write(
    folder: Path, image: Path, namespace: Namespace, nodes: list[layout.LabNode], is_routed: bool
) -> None:
    # Ansible shares connections by host name, so a real `node1` must never be taken for the lab's.
    domain = f"lab-{secrets.token_hex(4)}"
    (folder / "known_hosts").write_text(f"railwright-lab {(image / 'host_key.pub').read_text()}")
    (folder / "ssh_config").write_text(_ssh_config(folder, image, namespace, nodes, domain))
    heading = "# Written by `railwright lab up`. Edit it freely; `railwright lab down` removes it.\n"
    (folder / "inventory").write_text(heading + _inventory(folder, nodes, domain, is_routed))


def _ssh_config(
    folder: Path, image: Path, namespace: Namespace, nodes: list[layout.LabNode], domain: str
) -> str:
    lines = []
    for node in nodes:
        lines += [f"Host {node.name} {node.name}.{domain}", f"  HostName {node.address}"]
    lines += [
        "Host *",
        "  User root",
        f"  IdentityFile {_quoted(image / 'client_key')}",
        "  IdentitiesOnly yes",
        f"  UserKnownHostsFile {_quoted(folder / 'known_hosts')}",
        "  HostKeyAlias railwright-lab",
        "  StrictHostKeyChecking yes",
        "  ServerAliveInterval 15",
        # The post-quantum default takes seconds under emulation.
        "  KexAlgorithms curve25519-sha256",
        f"  ProxyCommand {shlex.join(namespace.enter)} socat - TCP:%h:%p",
    ]
    return "\n".join(lines) + "\n"


def _quoted(path: Path) -> str:
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'


def _routed_rails(leaf: str) -> list[dict[str, object]]:
    return [
        {
            "interface": rail,
            "subnet": layout.rail_subnet(leaf, rail),
            "gateway": layout.gateway(leaf, rail),
            "routes": [layout.RAIL_NETWORK],
            "mtu": layout.RAIL_MTU,
        }
        for rail in layout.RAILS
    ]


def _inventory(folder: Path, nodes: list[layout.LabNode], domain: str, is_routed: bool) -> str:
    hosts = {
        node.name: {
            "ansible_host": f"{node.name}.{domain}",
            "rdma_network_host_number": node.number,
            "railwright_leaves": {"all": node.leaf},
            **({"rdma_network_rails": _routed_rails(node.leaf)} if is_routed else {}),
        }
        for node in nodes
    }
    variables = {
        "ansible_user": "root",
        "ansible_ssh_common_args": shlex.join(["-F", str(folder / "ssh_config")]),
        "ansible_python_interpreter": "/usr/bin/python3",
        "ansible_pipelining": True,
        "ansible_timeout": 60,
        "railwright_expect": {"bandwidth_gbps": layout.THRESHOLD_MBPS / 1000},
        "rdma_core_soft_roce": [
            {"name": f"rxe{index}", "interface": rail} for index, rail in enumerate(layout.RAILS)
        ],
        "rdma_network_rails": [
            {"interface": rail, "address": f"10.77.{index}.0/16", "mtu": layout.RAIL_MTU}
            for index, rail in enumerate(layout.RAILS)
        ],
    }
    if is_routed:
        del variables["rdma_network_rails"]
    return yaml.safe_dump({"lab": {"hosts": hosts, "vars": variables}}, sort_keys=False, width=1000)
