"""A test that a firewall blocks gives one rule for all tests. tests/lab has the rule on real firewalls."""

import ipaddress
import re
import shlex

import pytest
from ansible.parsing.splitter import parse_kv

from railwright.active.control_plane.firewall_rules import FirewallRules, commands_for
from railwright.node.checks.finding import Finding, Part, host_part
from railwright.node.model import Snapshot
from railwright.store.run import Access
from railwright.testing import Tree
from support import fleets
from support.fleets import ODD, diagnosed
from support.sites import Site

FILES = {
    "firewalld": {"proc/812/comm": "firewalld"},
    "ufw": {"usr/sbin/ufw": "", "etc/ufw/ufw.conf": "# comment\nENABLED=yes"},
}


def behind(firewall, host="gpu1"):
    tree = fleets.roce(host)
    tree.files.update(FILES[firewall])
    return tree


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({}, []),
        (FILES["firewalld"] | FILES["ufw"], ["firewalld", "ufw"]),
        ({"usr/sbin/ufw": "", "etc/ufw/ufw.conf": "#ENABLED=yes\nENABLED=no"}, []),
        ({"etc/ufw/ufw.conf": "ENABLED=yes"}, []),
    ],
    ids=["none", "both", "ufw is off", "ufw was removed"],
)
def test_the_snapshot_has_the_firewalls_that_are_on(files, found):
    tree = Tree()
    tree.files.update(files)
    assert tree.snapshot().system.firewalls == found


@pytest.mark.parametrize("firewall", FILES)
def test_the_command_names_each_address_of_the_run_and_no_other(tmp_path, firewall):
    site = Site(model=lambda host: behind(firewall, host))
    site.firewalled = {ODD}
    site.validate(tmp_path)
    site.run.amend(access=Access(["hosts"], [], [])._asdict())
    (finding,) = diagnosed(site.run.path)["findings"]
    sources = finding["evidence"]["peer_networks"]
    rails = {
        gid.address
        for host in site.hosts
        for port in fleets.roce(host).snapshot().ports()
        for gid in port.gids
        if not gid.is_link_local
    }
    covered = {str(address) for source in sources for address in ipaddress.ip_network(source)}
    assert covered == rails | {f"192.168.0.{host[-1]}" for host in site.hosts}
    (command,) = map(shlex.split, finding["commands"])
    assert (command[1], [parse_kv(command[-1], check_raw=True)["_raw_params"]]) == (
        ODD,
        commands_for(firewall, sources),
    )


def explained(finding, addresses, tree=None, port=18517):
    rules, document = FirewallRules(), (tree or behind("ufw")).snapshot().to_json()
    for address in addresses:
        netdevs = [{"name": "eno1", "addresses": [address]}]
        results = {"control": {"address": address.partition("/")[0], "port": port}}
        rules.add(Snapshot.from_json({**document, "netdevs": netdevs}), results)
    return rules.with_rule(finding)


BLOCKED = Finding("nccl.bootstrap", "fail", "gpu1", host_part("gpu1"), "", {"cause": "firewall"}, "Or.")


def test_scattered_hosts_are_given_by_their_subnet_and_else_left_to_the_role():
    scattered = [f"10.0.0.{2 * number}" for number in range(1, 18)]
    finding = explained(BLOCKED, [f"{address}/24" for address in scattered])
    assert (finding.evidence["peer_networks"], "the subnets of" in finding.fix) == (["10.0.0.0/24"], True)
    for length in 32, 0:
        finding = explained(BLOCKED, [f"{address}/{length}" for address in scattered])
        assert (finding.commands, "role peer_firewall" in finding.fix) == ((), True)


def test_a_low_control_port_is_covered():
    assert " port 900:65535 proto tcp" in explained(BLOCKED, ["10.0.0.1/24"], port=900).commands[0]


def test_a_pair_of_hosts_gets_the_roles_command():
    evidence = {"cause": "closed_port", "hosts": ["gpu1", "gpu2"]}
    finding = Finding("ucx.rail", "unknown", None, Part("link", "gpu1 - gpu2"), "", evidence, "")
    (command,) = explained(finding, ["10.0.0.1/24", "fd00::2/64"]).commands
    assert re.fullmatch(
        r"railwright provision --tags peer_firewall .*_state=added .*_peers=10.0.0.1,fd00::2", command
    )


def test_only_soft_roce_is_stopped_by_the_hosts_firewall():
    dead = BLOCKED._replace(check="rdma.link", evidence={"fault": "dead"})
    assert explained(dead, ["10.0.0.1/24"]) == dead
    soft = Tree("gpu1")
    soft.soft_rdma(soft.netdev("rail0", "10.20.0.1/16"))
    soft.files.update(FILES["ufw"])
    assert "port 4791 proto udp" in explained(dead, ["10.0.0.1/24"], soft).commands[0]
