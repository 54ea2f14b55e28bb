"""The lab's private network namespace, with its bridges and taps."""

import contextlib
import os
import subprocess
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

from railwright.lab import host, layout
from railwright.lab.processes import LabError, LabProcess, find_tool, run


def plug(node: layout.LabNode, nic: str) -> str:
    return f"link set dev {node.tap(nic)} master {node.bridge(nic)} mtu {layout.SWITCH_MTU} up"


class Namespace(NamedTuple):
    """A network namespace with no route out, which lasts as long as its holder process."""

    holder: LabProcess
    has_user_namespace: bool

    @classmethod
    def create(cls, beside: "Namespace | None" = None) -> Self:
        """Make a namespace. One that is made `beside` another can be cabled to that one."""
        unshare = [*beside.enter, "unshare", "--net"] if beside else host.unshare_command()
        holder = subprocess.Popen(
            [*unshare, "sh", "-c", "echo ready; exec sleep infinity >/dev/null"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        assert holder.stdout is not None
        with holder.stdout:
            # Entering any sooner could enter the host's own network.
            if holder.stdout.readline() != b"ready\n":
                raise LabError("Could not make the lab's network namespace.")
        return cls(LabProcess.of(holder.pid), not host.is_root())

    @property
    def enter(self) -> list[str]:
        """The command prefix that runs a program inside the namespace."""
        if not self.holder.is_alive:
            raise LabError("The lab has stopped. Start it again with `railwright lab up`.")
        as_user = ["--user", "--preserve-credentials"] if self.has_user_namespace else []
        return ["nsenter", f"--target={self.holder.pid}", "--net", *as_user]

    def ip(self, commands: list[str]) -> str:
        return run([*self.enter, str(find_tool("ip")), "-batch", "-"], input="\n".join(commands))

    def run(self, tool: str, *arguments: str) -> str:
        return run([*self.enter, str(find_tool(tool)), *arguments])

    def cable(self, nodes: list[layout.LabNode], is_routed: bool) -> None:
        commands = ["link set lo up"]
        leaves = sorted({node.leaf for node in nodes})
        spines = [layout.SPINE] if len(leaves) > 1 and not is_routed else []
        for bridge in (layout.BRIDGES["mgmt0"], *leaves, *spines):
            commands.append(f"link add name {bridge} up type bridge")
        for leaf, spine in product(leaves, spines):
            leaf_end, spine_end = layout.uplink(leaf)
            commands.append(f"link add name {leaf_end} type veth peer name {spine_end}")
            for end, bridge in (leaf_end, leaf), (spine_end, spine):
                commands.append(f"link set dev {end} master {bridge} mtu {layout.SWITCH_MTU} up")
        commands.append(f"address add {layout.CONTROLLER_ADDRESS} dev management")
        # Booted snapshots remember this address.
        commands.append("link set dev management address 52:54:00:77:00:fe")
        for node in nodes:
            for nic in layout.BRIDGES:
                commands += [f"tuntap add {node.tap(nic)} mode tap", plug(node, nic)]
        self.ip(commands)
        self.shape({node.tap(rail): layout.LINK_MBPS for node in nodes for rail in layout.RAILS})

    def shape(self, mbps: Mapping[str, int | None]) -> None:
        """Limit each interface's egress rate, or lift the limit for None. The queue is too long to fill."""
        commands = []
        for name, rate in mbps.items():
            # Any processor can empty a queue, so one on an uplink would reorder a flow's packets.
            kind = f"tbf rate {rate}mbit burst 16k limit 8m" if rate else "noqueue"
            commands.append(f"qdisc replace dev {name} root {kind}")
        run([*self.enter, str(find_tool("tc")), "-batch", "-"], input="\n".join(commands))

    def destroy(self) -> None:
        """Kill every process in the namespace: the guests, the SSH relays and the holder."""
        if not self.holder.is_alive:
            return
        ours = os.readlink(f"/proc/{self.holder.pid}/ns/net")
        if ours == os.readlink("/proc/self/ns/net"):
            raise LabError("This shell is inside the lab's network namespace. Leave it first.")
        for link in Path("/proc").glob("[0-9]*/ns/net"):
            with contextlib.suppress(OSError):
                process = LabProcess.of(int(link.parts[2]))
                if process != self.holder and os.readlink(link) == ours:
                    process.end()
        self.holder.end()
