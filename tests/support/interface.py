"""The interface that the user docs show, as one line for each item. `make interface` saves the lines."""

import inspect
import re
import runpy
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from operator import attrgetter
from pathlib import Path
from typing import Any, get_args, get_type_hints
from unittest import mock

import typer
import yaml

from ansible_collections.railwright.cluster.plugins.action import node_module
from railwright import fabric, testing
from railwright.cli import app
from railwright.collection import PROVISIONING_VARIABLES, ROOT, role_options
from railwright.diagnosis.registry import BUILT_IN, ENTRY_POINT_GROUP
from railwright.fleet.expectations import EXPECT_KEYS
from railwright.lab.faults import FAULTS
from railwright.node import checks, model
from railwright.node.health.program import USAGE
from railwright.node.provision.platforms import Platform
from railwright.node.record import Record, fields_of
from railwright.testing import plugin
from railwright.testing.views import RdmaView, TopologyView

GOLDEN = Path(__file__).parents[1] / "fixtures/interface.yml"

PLAYBOOKS = "provision site soak validate"
MODULES = "cuda_smoke nccl_test pcie_acs rdma_smoke roce_qos snapshot_info subnet_info topology_facts"
FIXTURES = (
    "gpus railwright_platform railwright_rails railwright_snapshot railwright_sysroot rdma role_variables "
    "topology"
)


def _documented_python() -> list[tuple[str, object, str]]:
    """Return each module or example object, with its label and the attributes that the docs show."""
    tree = testing.Tree()
    gpu, nic = tree.gpu(), tree.nic(ip="10.0.0.1/24")
    node = checks.Node(tree.snapshot())
    cards = "ethernet function gpu nic nvswitch switch"
    return [
        ("railwright.fabric", fabric, "Measurement Port all_pairs locate plan"),
        ("railwright.fabric", fabric, "FlowSample Trace flows_to_trace locate_links plan_flows"),
        ("fabric.Flow", fabric.Flow, "label source target"),
        ("fabric.LinkSuspect", fabric.LinkSuspect, "certain fault flows name"),
        ("fabric.Port", fabric.Port, "pass_gbps"),
        ("fabric.Suspect", fabric.Suspect("port", "mlx5_0", True), "certain direction fault kind name"),
        ("railwright.node.checks", checks, "Problem against check"),
        ("railwright.node.checks", checks, "active_rails data_path_hops rails roce_rails the_host"),
        ("checks.Node", node, "snapshot"),
        ("checks.Port", checks.Port, "job_netdev"),
        ("model.Snapshot", node.snapshot, "get pci_device"),
        ("model.RdmaPort", model.RdmaPort, "is_active"),
        ("fixture rdma", RdmaView, "active_ports device devices port ports"),
        ("fixture topology", TopologyView, "assigned_rail distance gpus link nearest numa rails"),
        ("fixture railwright_platform", Platform, "distribution family machine version"),
        ("railwright.testing", testing, "Tree"),
        ("tree", tree, f"{cards} bond default_route host_bridge numa_node process soft_rdma user vlan"),
        ("tree", tree, "files iommu kernel_log nics snapshot write"),
        ("tree.system", tree.system, "environment kernel memlock modules packages"),
        ("tree.host_bridge()", tree.host_bridge(), cards),
        ("tree.switch()", tree.switch(), cards),
        ("tree.gpu()", gpu, "driver nvlinks responds smi"),
        ("tree.nic()", nic, "address netdev.mtu parent.acs path rdma.firmware speed_gts width"),
        ("tree.nic().port", nic.port, "counters unplug"),
    ]


def _line(subject: str, **terms: object) -> str:
    shown = (f"{key}={value!r}" for key, value in terms.items() if value is not None)
    return " ".join([subject, *shown])


def _command(name: str, command: Any) -> Iterator[str]:
    yield name
    for option in command.params:
        if option.name in ("install_completion", "show_completion"):
            continue
        is_argument = option.param_type_name == "argument"
        # From the annotation, since typer's own objects for types differ between its releases.
        kind = get_type_hints(command.callback)[option.name]
        while get_args(kind):
            kind = get_args(kind)[0]
        yield _line(
            f"{name} {option.name.upper() if is_argument else '/'.join(option.opts + option.secondary_opts)}",
            type="str" if issubclass(kind, Enum) else kind.__name__.lower(),
            required=option.required or None,
            many=option.multiple or option.nargs == -1 or None,
            default=None if option.required or option.default is None else str(option.default),
            choices=[choice.value for choice in kind] if issubclass(kind, Enum) else None,
            min=getattr(option, "min", None),
            max=getattr(option, "max", None),
        )
    for word, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from _command(f"{name} {word}", subcommand)


def _options(prefix: str, options: Mapping[str, Any]) -> Iterator[str]:
    for name, option in sorted(options.items()):
        terms = {key: option.get(key) for key in ("elements", "aliases", "required", "default", "choices")}
        yield _line(prefix + name, type=option.get("type", "str"), **terms)
        yield from _options(f"{prefix}{name}.", option.get("options", {}))


def argument_spec(module: str) -> Any:
    if module in node_module.FUNCTIONS:
        return node_module.options_of(module)
    name = f"ansible_collections.railwright.cluster.plugins.modules.{module}"
    with mock.patch("ansible.module_utils.basic.AnsibleModule", side_effect=InterruptedError) as declared:
        main = runpy.run_path(
            str(ROOT / "plugins/modules" / f"{module.replace('.', '/')}.py"), run_name=name
        )["main"]
    with suppress(InterruptedError):
        main()
    return declared.call_args.kwargs.get("argument_spec") or declared.call_args.args[0]


def _collection() -> Iterator[str]:
    yield from (f"playbook {name}" for name in PLAYBOOKS.split() if (ROOT / f"playbooks/{name}.yml").exists())
    for module in MODULES.split():
        yield from _options(f"module {module} ", argument_spec(module))
    for role in sorted(path.parents[1].name for path in ROOT.glob("roles/*/meta/argument_specs.yml")):
        yield from _options(f"role {role} ", role_options(role))
    yield from (f"variable {name}" for name in sorted(PROVISIONING_VARIABLES))
    yield from (f"variable railwright_expect.{key}" for key in sorted(EXPECT_KEYS))


def _pytest_plugin() -> Iterator[str]:
    yield from (f"pytest fixture {name}" for name in FIXTURES.split() if hasattr(plugin, name))
    parser = mock.Mock()
    plugin.pytest_addoption(parser)
    for call in parser.getgroup.return_value.addoption.call_args_list:
        yield _line(f"pytest {'/'.join(call.args)}", default=call.kwargs.get("default"))


def _signature(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [it.replace(annotation=it.empty) for it in parameters if it.name != "self"]
    return str(inspect.Signature(bare))


def _python() -> Iterator[str]:
    yield f"entry point group {ENTRY_POINT_GROUP}"
    for label, owner, names in _documented_python():
        for name in names.split():
            value = attrgetter(name)(owner)
            yield f"python {label}.{name}{_signature(value) if callable(value) else ''}"
    for name in sorted(model.__all__):
        if isinstance(record := getattr(model, name), type) and issubclass(record, Record):
            yield f"python railwright.node.model.{name} has {' '.join(sorted(fields_of(record)))}"


def lines() -> list[str]:
    return [
        *_command("railwright", typer.main.get_command(app)),
        *(f"railwright-health {flag}" for flag in sorted(set(re.findall(r"--[a-z-]+", USAGE)))),
        *(f"lab fault {name}" for name in sorted(FAULTS)),
        *_collection(),
        *sorted(f"check {check.id}" for check in BUILT_IN),
        *_pytest_plugin(),
        *_python(),
    ]


if __name__ == "__main__":
    GOLDEN.write_text(yaml.safe_dump(lines(), width=10_000))
