"""Who sends to whom in the incasts. Each leaf has one receiver, and a suspect incast is repeated once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from railwright.active.congestion.incast_verdicts import Incast
from railwright.active.congestion.trials import Group, LoadedPort, LoadTest, Trial
from railwright.node.probe.congestion.probes import incast

_FEWEST_SENDERS, _MOST_SENDERS = 2, 8
# Few, so that a fabric with one port on each leaf takes few rounds.
_SENDERS_ACROSS_LEAVES = 3


def switch_of(port: LoadedPort) -> str:
    """Return the port's leaf. Where that is not known, the port's rail counts as one switch."""
    return f"rail {port.rail}" if port.leaf is None else port.leaf


def groups_by_switch(ports: Iterable[LoadedPort]) -> dict[str, Group]:
    """Return a receiver and its senders for each switch that has enough ports on a rail."""
    rails: defaultdict[str, list[LoadedPort]] = defaultdict(list)
    switches: defaultdict[str, defaultdict[str, Group]] = defaultdict(lambda: defaultdict(list))
    for port in ports:
        rails[port.rail].append(port)
        switches[switch_of(port)][port.rail].append(port)
    groups = {}
    for switch, by_rail in switches.items():
        own = max(by_rail.values(), key=lambda own: (len(own), len(rails[own[0].rail])))
        # The slowest port receives, so that the senders can overrun it.
        own = sorted(own, key=lambda port: port.gbps)
        if len(own) > _FEWEST_SENDERS:
            groups[switch] = own[: 1 + _MOST_SENDERS]
        elif len(rail := rails[own[0].rail]) > _FEWEST_SENDERS:
            place = rail.index(own[0])
            others = [port for port in rail[place:] + rail[:place] if port not in own]
            groups[switch] = [*own, *others][: 1 + _SENDERS_ACROSS_LEAVES]
    return groups


def whole_trials(trials: Iterable[Trial]) -> defaultdict[str, list[Trial]]:
    """Return the whole trials by their receiver's switch."""
    by_switch: defaultdict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial.is_whole:
            by_switch[switch_of(trial.ports[0])].append(trial)
    return by_switch


def next_round(ports: Sequence[LoadedPort], trials: Sequence[Trial]) -> list[Group]:
    done, groups, taken = whole_trials(trials), [], set[LoadedPort]()
    for switch, group in sorted(groups_by_switch(ports).items(), key=lambda item: len(done[item[0]])):
        own = done[switch]
        if (not own or (len(own) == 1 and Incast.of(own[0]).is_suspect)) and taken.isdisjoint(group):
            groups.append(group)
            taken.update(group)
    return groups


INCAST_TEST = LoadTest(
    "incast", incast, next_round, lambda group: ((0, place) for place in range(1, len(group)))
)
