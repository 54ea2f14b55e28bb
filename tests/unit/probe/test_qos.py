"""The traffic class and service level in which the tests send."""

import pytest

from railwright import collection
from railwright.active.rdma.settings import traffic_settings
from railwright.errors import InputError
from railwright.node.probe.rdma.qos import qos_of
from railwright.testing import Tree

LOSSLESS = {"pfc_priorities": [3], "dscp_priorities": {dscp: dscp >> 3 for dscp in range(64)}}
BOTH = {"etc/nccl.conf": "NCCL_IB_TC=160\nNCCL_IB_SL=5\n", "etc/ucx/ucx.conf": "UCX_IB_TRAFFIC_CLASS=98\n"}


def chosen(files=None, settings=None, netdev=None, **port):
    tree = Tree("gpu1")
    nic = tree.nic(ip="10.0.0.1/24")
    for part, fields in (nic.port, port), (nic.netdev, netdev or {}):
        for name, value in fields.items():
            setattr(part, name, value)
    tree.files.update(files or {})
    node = tree.snapshot()
    return qos_of(node, node.ports()[0], settings or {})


@pytest.mark.parametrize(
    ("given", "traffic_class", "source"),
    [
        ({}, 0, "the default"),
        ({"rdma_cm_traffic_class": 41}, 41, "rdma_cm"),
        ({"netdev": LOSSLESS}, 106, "the lossless priority"),
        ({"netdev": LOSSLESS, "rdma_cm_traffic_class": 96}, 98, "the lossless priority"),
        ({"netdev": LOSSLESS, "rdma_cm_traffic_class": 41}, 106, "the lossless priority"),
        (
            {"netdev": {"pfc_priorities": [5], "dscp_priorities": {26: 3, 35: 5}}},
            142,
            "the lossless priority",
        ),
        (
            {"netdev": LOSSLESS, "files": {"etc/ucx/ucx.conf": "UCX_IB_TRAFFIC_CLASS=98"}},
            98,
            "UCX_IB_TRAFFIC_CLASS",
        ),
        (
            {"netdev": LOSSLESS, "files": {"etc/ucx/ucx.conf": "UCX_IB_TRAFFIC_CLASS=auto"}},
            106,
            "the lossless priority",
        ),
        ({"netdev": LOSSLESS, "files": BOTH}, 160, "NCCL_IB_TC"),
        ({"files": {**BOTH, "etc/environment": "NCCL_IB_TC=0x6a"}}, 106, "NCCL_IB_TC"),
        ({"files": {"etc/nccl.conf": "NCCL_IB_TC=999"}}, 0, "the default"),
        ({"files": BOTH, "settings": {"traffic_class": 0}}, 0, "the inventory"),
        ({"files": BOTH, "forced_traffic_class": -1}, 160, "NCCL_IB_TC"),
        ({"settings": {"traffic_class": 8}, "forced_traffic_class": 106}, 106, "the driver"),
    ],
)
def test_the_class_is_the_one_that_jobs_get(given, traffic_class, source):
    assert chosen(**given)[:2] == (traffic_class, source)


def test_the_level_is_the_one_that_jobs_get():
    assert chosen(netdev=LOSSLESS)[2:] == (0, "the default")
    assert chosen(netdev={"pfc_priorities": [3], "dscp_priorities": {}})[2:] == (3, "the lossless priority")
    assert chosen(BOTH)[2:] == (5, "NCCL_IB_SL")
    assert chosen(BOTH, {"service_level": 1})[2:] == (1, "the inventory")


def settings_of(**typed):
    variables = {f"railwright_{name}": value for name, value in typed.items()}
    return traffic_settings("gpu1", {**collection.role_defaults("validate"), **variables})


def test_the_variables_are_read_as_people_type_them():
    assert settings_of() == settings_of(traffic_class=None, service_level=" ") == {}
    assert settings_of(traffic_class=" 0x6A", service_level=0, queue_pairs=4, message_kib="64") == {
        "traffic_class": 106,
        "service_level": 0,
        "queue_pairs": 4,
        "message_kib": 64,
    }


@pytest.mark.parametrize(
    "typed",
    [
        {"traffic_class": 256},
        {"traffic_class": True},
        {"traffic_class": "026"},
        {"service_level": 16},
        {"queue_pairs": -1},
        {"message_kib": 1 << 20},
    ],
    ids=str,
)
def test_a_variable_that_is_out_of_range_or_ambiguous_is_refused(typed):
    with pytest.raises(InputError, match=f"railwright_{min(typed)} of gpu1"):
        settings_of(**typed)
