"""Simulated leaves and spines that hash each flow onto one path, and answer traces as routers do."""

import random
from dataclasses import dataclass, field

from railwright.fabric import FlowSample, Port, Trace, flows_to_trace, locate_links, plan_flows
from railwright.node.probe.sweep.probes import BURST_PACKETS

PACKETS, SPINE_PROBES = BURST_PACKETS, 300


@dataclass
class Clos:
    leaves: int = 4
    uplinks: int = 16
    hosts_a_leaf: int = 8
    rails_a_leaf: int = 1
    seed: int = 0
    # The share of packets lost, by (leaf, spine, "up" or "down"), or by a port's name.
    losses: dict = field(default_factory=dict)
    knows_leaves: bool = True
    # How switches answer a trace: from the port that it came in by, from one address, or not at all.
    answers_from: str = "ingress"
    has_own_gateways: bool = False  # each port has a subnet to itself
    unanswered: float = 0  # the share of further probes that a switch's rate limit drops
    sprays: bool = False
    ignores_labels: bool = False  # each connection has a source port of the adapter's choice
    background_loss: float = 1e-6

    def __post_init__(self):
        self.chance = random.Random(self.seed)
        hosts, rails = range(self.leaves * self.hosts_a_leaf), range(self.rails_a_leaf)
        self.ports = [
            Port(
                f"gpu{host + 1}",
                f"mlx5_{rail}",
                rail,
                f"leaf{host // self.hosts_a_leaf}" if self.knows_leaves else None,
            )
            for host in hosts
            for rail in rails
        ]

    def plant(self, loss, ways=("up", "down")):
        self.bad = self.chance.randrange(self.leaves), self.chance.randrange(self.uplinks)
        self.losses |= {(*self.bad, way): loss for way in ways}
        return self

    def leaf_of(self, port):
        return (int(port.host[3:]) - 1) // self.hosts_a_leaf

    def spine_of(self, *key):
        return random.Random(f"{self.seed} {key}").randrange(self.uplinks)

    def loss(self, source_leaf, spine, target_leaf):
        links = (source_leaf, spine, "up"), (target_leaf, spine, "down")
        return max(self.losses.get(link, 0) for link in links) if source_leaf != target_leaf else 0

    def arrived(self, flow):
        near, far = map(self.leaf_of, flow.pair)
        label = self.chance.random() if self.ignores_labels else flow.label
        spines = (
            range(self.uplinks) if self.sprays else [self.spine_of(flow.source.name, flow.target.name, label)]
        )
        loss = sum(self.loss(near, spine, far) for spine in spines) / len(spines)
        loss += self.background_loss + sum(self.losses.get(port.name, 0) for port in flow.pair)
        return next((packet for packet in range(PACKETS) if self.chance.random() < loss), PACKETS)

    def spine_address(self, spine, leaf):
        return f"10.{leaf}.{spine}.1" if self.answers_from == "ingress" else f"10.255.{spine}.1"

    def trace(self, flow):
        near, far = map(self.leaf_of, flow.pair)
        gateway = f"10.200.{near}.{flow.source.host[3:] if self.has_own_gateways else 254}"
        if not self.answers_from or near == far:
            return Trace(flow, [gateway] if self.answers_from else [])
        spine = self.spine_of(flow.source.name, flow.target.name, flow.label)
        far_leaf = f"10.{far}.{spine}.0" if self.answers_from == "ingress" else f"10.254.{far}.1"
        to_spine = (1 - self.losses.get((near, spine, "up"), 0)) * (
            1 - self.losses.get((near, spine, "down"), 0)
        )
        # The far leaf's answer is hashed onto a path of its own.
        to_leaf = (1 - self.loss(near, spine, far)) * (
            1 - self.loss(far, self.spine_of(far_leaf, flow.source.name), near)
        )
        hops = [gateway, self.spine_address(spine, near) if to_spine else None, far_leaf if to_leaf else None]
        answers = sum(self.chance.random() < to_spine * (1 - self.unanswered) for _ in range(SPINE_PROBES))
        return Trace(flow, hops, SPINE_PROBES, answers)

    def run(self):
        samples, self.waves = [], 0
        while flows := plan_flows(self.ports, samples):
            samples += [FlowSample(flow, PACKETS, self.arrived(flow)) for flow in flows]
            self.waves += 1
            assert self.waves <= 2
        return locate_links(samples, map(self.trace, flows_to_trace(samples)))

    def names_the_link(self, suspects):
        """Return whether the planted link is named, for certain and alone."""
        leaf, spine = self.bad
        names = {f"leaf{leaf}", f"10.200.{leaf}.254"}
        addresses = {self.spine_address(spine, viewpoint) for viewpoint in range(self.leaves)}
        return [
            (one.certain, set(one.leaves) <= names, set(one.far_ends) <= addresses) for one in suspects
        ] == [(True,) * 3]
