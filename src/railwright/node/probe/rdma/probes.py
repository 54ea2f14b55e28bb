"""The RDMA probes: of one host, of two ports, and of two hosts with all their rails."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Optional, TypedDict

from ...api import BadArgument
from ...collect import collect
from ...model import RdmaPort, Snapshot
from ...results import Cause, Outcome, Status, as_a, passed, skipped, unknown
from ...shapes import checked
from ...worker.channel import Channel, ChannelError
from ...worker.probe import Host, NoArguments, probe
from ...worker.settings import TrafficSettings
from ..nccl import bootstrap
from ..runtime.busy import BusyRules, acquire_host
from ..runtime.crash import crash_of
from ..ucx.tests import Ucx
from ..ucx.transfer import STEP_SECONDS
from . import bandwidth, endpoint, pkeys, rdma_cm, smoke
from .gids import with_current_gids
from .results import BandwidthResult, HostPairResult, LoopbackResult, PortPairResult, RdmaCmResult, UcxResult

# A host waits this long for a test in one of its devices, and its later partners wait with it.
MEASURING_SECONDS, _PAIR_SECONDS = 90, 400
_LOOPBACK_SECONDS = 60


class FabricOptions(TypedDict):
    ucx: bool


class OnPort(TypedDict):
    port: str


class UnderLoad(OnPort):
    seconds: float  # in each direction; 0 tries single packets only


class OnRails(TypedDict):
    ports: list[str]  # both ends list theirs in the order of the rails


class _ModuleOptions(BusyRules):
    timeout: int
    rails: list[str]
    pkey: Optional[str]


def rdma_smoke(options: _ModuleOptions) -> Outcome:
    """Answer as the module of this name."""
    try:
        settings: TrafficSettings = {"pkey": pkeys.parse_key(options["pkey"])} if options["pkey"] else {}
    except ValueError:
        raise BadArgument("pkey must be a partition key, such as 0x8001.") from None
    return acquire_host(options) or loop_back(
        collect(asks_gpus=False), options["rails"], settings, options["timeout"]
    )


def loop_back(
    node: Snapshot, rails: Sequence[str], settings: TrafficSettings, seconds: float
) -> LoopbackResult:
    """Compare each port's bytes, and then measure each rail's speed."""
    result = smoke.write_to_itself(node, seconds, rails, settings.get("pkey"))
    return {**result, "speeds": bandwidth.loopback_speeds(node, rails, settings, seconds)}


@probe(4 * _LOOPBACK_SECONDS, preload=endpoint.preload)
def loopback(host: Host, arguments: NoArguments, peers: Sequence[Channel]) -> LoopbackResult:
    # Read anew, since the GPU tests may have taken hours.
    return loop_back(
        collect(asks_gpus=False), host.settings["rails"], host.settings["traffic"], _LOOPBACK_SECONDS
    )


@probe(lambda _, arguments: MEASURING_SECONDS + 2 * arguments["seconds"], blames_device=True)
def measurement(host: Host, arguments: UnderLoad, peers: Sequence[Channel]) -> BandwidthResult:
    port = live_port(host, arguments["port"])
    return bandwidth.measure(peers[0], host.snapshot, port, host.settings["traffic"], arguments["seconds"])


@probe(_PAIR_SECONDS, blames_device=True)
def port_pair(host: Host, arguments: OnPort, peers: Sequence[Channel]) -> PortPairResult:
    """Write to the peer's port, connect to it through rdma_cm, and then run UCX."""
    channel, port = peers[0], live_port(host, arguments["port"])
    result: PortPairResult = as_a(
        PortPairResult, smoke.write_to_peer(channel, host.snapshot, port, host.settings["traffic"])
    )
    if result["cause"] == Cause.NO_PARTITION:
        return result
    try:
        # After a failed write too, since the neighbour's MAC may show why.
        result["path"] = rdma_cm.prove(channel, host.snapshot, port)
        is_sound = result["status"] == Status.PASS and result["path"]["status"] != Status.FAIL
        if all(channel.both(is_sound and _tests_ucx(host), STEP_SECONDS)):
            result["ucx"] = _ucx(host).on_rail(channel, port, result)
    except Exception as error:
        if "path" in result:
            result["ucx"] = as_a(UcxResult, _broken_off(error))
        else:
            result["path"] = as_a(RdmaCmResult, _broken_off(error))
    return result


@probe(_PAIR_SECONDS, blames_device=True)
def host_pair(host: Host, arguments: OnRails, peers: Sequence[Channel]) -> HostPairResult:
    """Make NCCL's first connection, run UCX on all rails at once, and then run it with a job's settings."""
    channel, node, user = peers[0], host.snapshot, host.settings["user"]
    result: HostPairResult = {
        **as_a(HostPairResult, passed()),
        "nccl": bootstrap.connect(channel, node, user),
    }
    earlier = host.results_of(port_pair)
    proven = {on["port"] for on, found in earlier if "ucx" in found and found["ucx"]["status"] == Status.PASS}
    if not all(channel.both(proven.issuperset(arguments["ports"]), STEP_SECONDS)):
        return {**result, **skipped(Cause.UNPROVEN, "UCX has not passed on each rail by itself")}
    ports, ucx = [live_port(host, name) for name in arguments["ports"]], _ucx(host)
    is_at_the_job = False
    try:
        if len(ports) > 1:
            result["all_rails"] = ucx.on_all_rails(channel, ports, [found for _, found in earlier])
            # A job would fail in the same way, and a hang takes a minute.
            if any(channel.both(result["all_rails"]["status"] != Status.PASS, STEP_SECONDS)):
                return result
        is_at_the_job = True
        result["job"] = ucx.as_a_job(channel, ports)
    except Exception as error:
        result["job" if is_at_the_job else "all_rails"] = as_a(UcxResult, _broken_off(error))
    return result


def _ucx(host: Host) -> Ucx:
    return Ucx(host.snapshot, host.settings["user"], host.settings["traffic"])


def _tests_ucx(host: Host) -> bool:
    return checked(FabricOptions, host.settings["options"]["fabric"])["ucx"]


def live_port(host: Host, name: str) -> RdmaPort:
    """Return a port of the host's snapshot, with the GIDs that it has now."""
    for port in host.snapshot.ports():
        if port.name == name:
            return with_current_gids(port)
    raise OSError(f"there is no RDMA port {name}")


def _broken_off(error: Exception) -> Outcome:
    if isinstance(error, ChannelError):
        return unknown(Cause.PEER_LOST, str(error))
    own_error = unknown(Cause.LOCAL_ERROR, str(error) or type(error).__name__)
    return crash_of(error) or {**own_error, "at_fault": "self"}
