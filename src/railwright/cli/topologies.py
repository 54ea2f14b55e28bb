"""Reads the topologies for `railwright topology` and `railwright init`."""

from collections.abc import Iterator, Sequence, Set
from pathlib import Path

from railwright.cli.streams import warn
from railwright.errors import InputError
from railwright.hostranges import fold
from railwright.node.topology import Topology
from railwright.store.run import RunFolder
from railwright.store.sources import kind_of, snapshots
from railwright.text import printable


def read_topologies(
    paths: Sequence[Path], rails: Sequence[str] = (), hosts: Set[str] = frozenset(), once: bool = False
) -> Iterator[Topology]:
    """Yield each host's topology, with `rails` or else the rails that its run folder recorded.

    `hosts` selects hosts. With `once`, a host that is in two paths is refused.
    """
    seen: dict[str, Path] = {}
    for path in paths:
        for topology in _in_path(path, rails, hosts):
            host = topology.snapshot.host
            if once and host in seen:
                raise InputError(f"{host!r} is in both {seen[host]} and {path}. Give one of them.")
            seen[host] = path
            yield topology
    if unseen := hosts - seen.keys():
        raise InputError(printable(f"There is no snapshot of {fold(unseen)}."))
    if not seen:
        raise InputError(
            "There is no snapshot to read. `railwright validate -i INVENTORY --level passive` takes them."
        )


def _in_path(path: Path, rails: Sequence[str], hosts: Set[str]) -> Iterator[Topology]:
    if kind_of(path) != "run":
        yield from (Topology(node, rails) for node in snapshots([path]) if not hosts or node.host in hosts)
        return
    run, silent = RunFolder(path), []
    for host in (host for host in run.hosts if not hosts or host in hosts):
        if snapshot := run.snapshot(host):
            yield Topology(snapshot, rails or recorded_rails(run, host))
        else:
            silent.append(host)
    if silent and not hosts:
        warn(f"Left out, as {path} has no snapshot of them: {fold(silent)}")


def recorded_rails(run: RunFolder, host: str) -> Sequence[str]:
    return run.results(host).get("settings", {}).get("rails") or ()
