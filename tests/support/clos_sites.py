"""A whole validation on a simulated fabric of leaves and spines."""

from railwright.active.rdma.stored import host_wave
from support.fabrics import Clos
from support.fleets import RAILS
from support.results import PASS, outcome
from support.sites import Site

DEAD = outcome("fail", "transfer", "the peer never acknowledged it")


class ClosSite(Site):
    """`shape` goes to `Clos`, whose gpu0 is the site's gpu1. `meddle(fabric, wave)` precedes each round."""

    def __init__(self, hosts, knows_leaves=True, **shape):
        self.fabric = Clos.of(hosts, len(RAILS), knows_leaves, **{"bad_samples": 0, **shape})
        self._ports = {(f"gpu{int(port.host[3:]) + 1}", port.device): port for port in self.fabric.ports}
        self._rounds, self.meddle = {}, lambda fabric, wave: None
        super().__init__(hosts=[f"gpu{number + 1}" for number in range(hosts)], variables=self._leaves)

    def _leaves(self, host):
        return {"railwright_leaves": {rail: self._ports[host, rail].leaf for rail in RAILS}}

    def probe_measurement(self, host, order):
        turn = order["id"].rpartition(".")[0]
        if turn not in self._rounds:
            self._carry_wave(int(turn[1:].partition(".")[0]))
        sample, symptom = self._rounds[turn][self._ports[host, order["arguments"]["port"]]]
        resends = {"packet_seq_err": 9000} if symptom == "loss" else {}
        found = DEAD if symptom == "dead" else {"gbps": sample.gbps, "resends": resends, "round_trip_us": 4.0}
        return {**PASS, "tool": "pyverbs", "began": 0, "counters": {}, **found}

    def _carry_wave(self, number):
        rounds = {}
        for host in self.hosts:
            for end in host_wave(self.run, number, host).get("planned", ()):
                pair = self._ports[host, end["port"]], self._ports[tuple(end["peer"])]
                rounds.setdefault(end["id"].rpartition(".")[0], []).extend([pair] * end["calls"])
        wave = self.run.stored("fabric")["waves"][number - 1]
        for turn, pairs in rounds.items():
            self.meddle(self.fabric, wave)
            carried = (*self.fabric.carry(pairs), *self.fabric.carry([pair[::-1] for pair in pairs]))
            self._rounds[turn] = {sample.source: (sample, symptom) for sample, symptom in carried}
