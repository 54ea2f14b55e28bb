"""What a check says, and about which part."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NamedTuple, Optional, TypedDict, cast

from ..model import Snapshot

WORST_FIRST = ("fail", "unknown", "warn", "pass", "skip")
ALARMS = ("fail", "warn")

# What a fix needs.
DRAIN, REBOOT, HANDS = "drain", "reboot", "hands"
RESEAT = (DRAIN, REBOOT, HANDS)


class PartJson(TypedDict):
    kind: Annotated[str, "Such as host, nic, gpu, pcie_switch, setting or link."]
    name: str
    pci: Optional[str]
    serial: Optional[str]
    slot: Optional[str]


class AppliedWaiver(TypedDict):
    """The waiver that matched a finding. Until the waiver expires, the finding's status is `skip`."""

    reason: str
    expires: str
    has_expired: bool
    status: Annotated[str, "The finding's status without the waiver."]


class _OptionalFindingKeys(TypedDict, total=False):
    waiver: AppliedWaiver
    commands: Annotated[list[str], "Complete shell commands that show, repeat or repair the fault."]


class FindingJson(_OptionalFindingKeys):
    check: str
    status: str
    host: Annotated[Optional[str], "Null where no single host is at fault."]
    part: PartJson
    summary: str
    evidence: dict[str, Any]
    fix: str
    needs: Annotated[list[str], "What the fix takes, such as drain, reboot or hands."]


class Part(NamedTuple):
    kind: str  # "host", "nic", "gpu", "pcie_switch", "setting", "link", "role", ...
    name: str
    pci: Optional[str] = None
    serial: Optional[str] = None
    slot: Optional[str] = None

    @property
    def label(self) -> str:
        """As a sentence names it: "mlx5_3 in slot 39" or "GPU 0000:3b:00.0"."""
        name = f"{_NOUNS[self.kind]} {self.name}" if self.kind in _NOUNS else self.name
        return f"{name} in slot {self.slot}" if self.slot else name

    def without_serial(self) -> Part:
        """As like hosts have it too."""
        return self if self.serial is None else Part(self.kind, self.name, self.pci, None, self.slot)

    def overlaps(self, other: Part) -> bool:
        """Whether they are one part, or one is a port of the other."""
        if self.name == other.name:
            return True
        are_ports = all(":" in each.name and each.name != each.pci for each in (self, other))
        return self.pci is not None and self.pci == other.pci and not are_ports

    def to_json(self) -> PartJson:
        return cast(PartJson, self._asdict())


_NOUNS = {"gpu": "GPU", "nvswitch": "NVSwitch", "pcie_switch": "PCIe switch", "pcie_port": "PCIe port"}


class Finding(NamedTuple):
    """Two keys of the evidence list parts: `affected` suffer from this fault, and `also` have it too."""

    check: str
    status: str
    host: Optional[str]  # None where no one host is at fault; the evidence then lists `hosts`
    part: Part
    summary: str
    evidence: dict[str, Any]
    fix: str
    needs: tuple[str, ...] = ()
    waiver: Optional[dict[str, Any]] = None
    commands: tuple[str, ...] = ()  # for a shell on the host, until the diagnosis says how to get there

    @property
    def hosts(self) -> Sequence[str]:
        """The finding's host, or all that it concerns. Empty where it concerns the whole fleet."""
        return [self.host] if self.host else self.evidence.get("hosts", ())

    def faulty_parts(self) -> list[Part]:
        return [self.part, *(Part(**each) for each in self.evidence.get("also", ()))]

    def affected_parts(self) -> list[Part]:
        return [Part(**each) for each in self.evidence.get("affected", ())]

    def to_json(self) -> FindingJson:
        document = {**self._asdict(), "part": self.part._asdict(), "needs": list(self.needs)}
        document["commands"] = list(self.commands)
        if self.waiver is None:
            del document["waiver"]
        return cast(FindingJson, document)

    @classmethod
    def from_json(cls, document: Any) -> Finding:
        return cls(**{**document, "part": Part(**document["part"])})


def listed(parts: Iterable[Part]) -> list[dict[str, Any]]:
    return [part._asdict() for part in dict.fromkeys(parts)]


def as_one(findings: Sequence[Finding]) -> Finding:
    """Findings with one cause, as the first of them."""
    first = findings[0]
    more = {
        "also": listed(part for each in findings for part in each.faulty_parts() if part != first.part),
        "affected": listed(part for each in findings for part in each.affected_parts()),
    }
    return first._replace(evidence={**first.evidence, **{key: parts for key, parts in more.items() if parts}})


def with_status(finding: Finding, status: str, set_by: str) -> Finding:
    """Return the finding with the status that a site has chosen, and with its own in the evidence."""
    if status == finding.status:
        return finding
    severity = {"default": finding.status, "set_by": set_by}
    return finding._replace(status=status, evidence={**finding.evidence, "severity": severity})


def host_part(host: str) -> Part:
    return Part("host", host)


def pci_part(node: Snapshot, kind: str, name: str, address: Optional[str]) -> Part:
    function = node.pci_device(address)
    if function is None:
        return Part(kind, name, address)
    return Part(kind, name, address, node.serial_of(address), function.get("slot"))


def port_part(node: Snapshot, name: str) -> Part:
    """The adapter behind a port's name, such as "mlx5_0" or "mlx4_0:2"."""
    devices = (device for device in node.get("rdma", []) if device.name == name.partition(":")[0])
    return pci_part(node, "nic", name, next((device.get("pci") for device in devices), None))
