"""What a run folder holds of the test: the GPUs that qualified, and their samples."""

from collections.abc import Iterator
from typing import NamedTuple, TypedDict

from railwright.node.probe.gpu.gpudirect_bandwidth import GpuBandwidthResult, gpu_measurement
from railwright.node.shapes import checked
from railwright.store.records import HostResults
from railwright.store.run import StoredFile


class GpuPath(NamedTuple):
    """A GPU that passed its GPUDirect test, and the port that it passed through."""

    host: str
    pci: str
    uuid: str
    carried_by: str
    port: str
    adapter: str  # the port's card
    turn: int  # among the GPUs of that port
    rail: str
    leaf: str | None
    kind: str  # paths of one kind should be equally fast
    host_gbps: float  # the port's best from host memory, or 0 where the port did not pass that test
    loaded_gbps: float  # the same with all rails loaded, which may share a link to the CPU
    # The narrowest PCIe link on the way. None unless the way is known to stay below a PCIe switch.
    link_gbps: float | None

    @property
    def name(self) -> str:
        return f"{self.host}/{self.pci}"


class GpuPaths(TypedDict):
    paths: list[GpuPath]


class StoredSample(GpuBandwidthResult, total=False):
    pci: str
    peer: str
    peer_pci: str


class Sample(NamedTuple):
    source: GpuPath
    target: GpuPath
    result: StoredSample


GPU_PATHS = StoredFile("gpudirect", GpuPaths)


def samples_in(host: str, results: HostResults, paths: dict[str, GpuPath]) -> Iterator[Sample]:
    """Yield the samples that a host sent. `paths` are keyed by name."""
    for stored in results.get("pairs", {}).get(gpu_measurement.name, ()):
        result = checked(StoredSample, stored)
        source, target = f"{host}/{result.get('pci')}", f"{result.get('peer')}/{result.get('peer_pci')}"
        if source in paths and target in paths:
            yield Sample(paths[source], paths[target], result)
