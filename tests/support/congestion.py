"""A two-tier fabric under load: leaves whose uplinks hash flows, and switches that react to an incast."""

import random
from collections import Counter, defaultdict
from typing import NamedTuple

from railwright.active.congestion import uplink_plan
from railwright.active.congestion.trials import LoadedPort, Trial
from railwright.active.congestion.uplink_judge import uplink_findings
from railwright.active.congestion.uplink_sums import Sums
from railwright.node.probe.congestion.probes import FLOWS_A_PORT
from railwright.node.results import passed
from support.results import PASS
from support.sites import Site

GBPS = 385
# How a full link slows a port. `spray` spreads every flow over all links. With `ecn` only the flows on that
# link slow down, and with `pause` all flows of each port that uses it. No flow takes up what another leaves.
SHARING = ("spray", "ecn", "pause")


class Spines:
    """`uplinks` has each leaf's number of links, one to a spine. Spines route around links that are down."""

    def __init__(self, uplinks, sharing="ecn", seed=0, link_gbps=GBPS):
        self.uplinks, self.sharing, self.link_gbps = uplinks, sharing, link_gbps
        self.chance = random.Random(seed)

    def _flows(self, source, target):
        """The share of a port's traffic that takes each pair of links."""
        up, down = self.uplinks[source], self.uplinks[target]
        if self.sharing == "spray":
            return [((source, "up", None), (target, "down", None), 1)]
        hashes = Counter(self.chance.choices(range(up * down // min(up, down)), k=FLOWS_A_PORT))
        # Leaves with as many links reach each other through one spine. Others hash again at the next tier.
        return [
            (
                (source, "up", path if up >= down else path * up // down),
                (target, "down", path if down >= up else path * down // up),
                count / FLOWS_A_PORT,
            )
            for path, count in hashes.items()
        ]

    def rates(self, pairs):
        """The Gb/s of each (source leaf, target leaf), all sending at once."""
        flows, load = [self._flows(*pair) for pair in pairs], defaultdict(float)
        for up, down, share in (flow for own in flows for flow in own):
            load[up] += share * GBPS
            load[down] += share * GBPS
        kept = {
            link: min(1, self.link_gbps * (self.uplinks[link[0]] if link[2] is None else 1) / gbps)
            for link, gbps in load.items()
        }
        rates = []
        for own in flows:
            parts = [(min(kept[up], kept[down]), share) for up, down, share in own]
            part = min(parts)[0] if self.sharing == "pause" else sum(part * share for part, share in parts)
            rates.append(GBPS * part * self.chance.gauss(1, 0.01))
        return rates

    def group_rates(self, leaves):
        """Each place's rate in a group of the uplink test, whose two directions take turns."""
        pairs = list(zip(leaves[::2], leaves[1::2], strict=True))
        ways = self.rates(pairs), self.rates([pair[::-1] for pair in pairs])
        return [gbps for both in zip(*ways, strict=True) for gbps in both]


class Shape(NamedTuple):
    hosts: tuple[int, ...]  # of the run, on each leaf
    uplinks: tuple[int, ...]
    rails: int = 1  # on each leaf
    planes: int = 1  # copies of the leaves, on rails of their own
    declared: float | None = None

    def ports(self):
        return [
            LoadedPort(
                f"gpu{leaf}-{host}", f"mlx5_{rail}", str(rail), f"leaf{plane}-{leaf}", GBPS, "", self.declared
            )
            for plane in range(self.planes)
            for leaf, count in enumerate(self.hosts)
            for host in range(count)
            for rail in range(plane * self.rails, (plane + 1) * self.rails)
        ]


def load_uplinks(shape, sharing, seed, halved=()):
    """Plan, simulate and judge the uplink test. Return the findings and the number of rounds."""
    uplinks = {
        f"leaf{plane}-{leaf}": count
        for plane in range(shape.planes)
        for leaf, count in enumerate(shape.uplinks)
    }
    spines = Spines(uplinks | {leaf: uplinks[leaf] // 2 for leaf in halved}, sharing, seed)
    ports, trials, rounds = shape.ports(), [], 0
    while groups := uplink_plan.next_round(ports, trials):
        rounds += 1
        for group in groups:
            rates = spines.group_rates([port.leaf for port in group])
            trials.append(Trial(group, [{**passed(), "gbps": gbps} for gbps in rates], 2))
    return list(uplink_findings(Sums(ports, trials), ports, trials)), rounds


class LoadedSite(Site):
    """Hosts gpu1 and on, with all four rails of `hosts_a_leaf` hosts on each leaf.

    `unusual(probe, group, place)` gives what is unusual about one port's result. A group lists (host, port).
    """

    def __init__(self, hosts=9, hosts_a_leaf=3, uplinks=(), unusual=lambda *_: {}, **variables):
        self.hosts_a_leaf, self.unusual = hosts_a_leaf, unusual
        names = [f"gpu{number}" for number in range(1, hosts + 1)]
        super().__init__(
            hosts=names, variables=lambda host: {"railwright_leaves": {"all": self.leaf(host)}, **variables}
        )
        self.spines = Spines({self.leaf(host): 4 * hosts_a_leaf for host in names} | dict(uplinks))
        self.groups = {}

    def leaf(self, host):
        return f"leaf{(int(host[3:]) - 1) // self.hosts_a_leaf}"

    def validate(self, folder, **options):
        return super().validate(folder, **{"load_tests": True, **options})

    def _place(self, test, order):
        number, index, place = map(int, order["id"].removeprefix(test).split("."))
        if (key := (test, number, index)) not in self.groups:
            plan = self.run.stored(test)
            self.groups[key] = [tuple(plan["ports"][port][:2]) for port in plan["rounds"][number - 1][index]]
        return self.groups[key], place

    def probe_uplink_load(self, host, order):
        group, place = self._place("uplinks", order)
        gbps = self.spines.group_rates([self.leaf(host) for host, _ in group])[place]
        return {**PASS, "gbps": gbps, **self.unusual("uplinks", group, place)}

    def probe_incast(self, host, order):
        group, place = self._place("incast", order)
        sent = {"gbps": GBPS / (len(group) - 1)} if place else {}
        return {**super().probe_incast(host, order), **sent, **self.unusual("incast", group, place)}
