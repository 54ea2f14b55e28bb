"""The role `peer_firewall` and the findings' commands, on the real firewalld and ufw, judged by packets."""

import subprocess
import sys

import pytest

from railwright.active.control_plane.firewall_rules import commands_for
from support.lasting_hosts import booted
from support.namespaces import Namespaces

PORTS = "tcp 22", "tcp 80", "tcp 2222", "tcp 18517", "tcp 18518", "tcp 45000", "udp 4791", "udp 4792"
# The host's sshd is on 2222, which the role leaves closed.
FOR_PEERS = {"tcp 18517", "tcp 18518", "tcp 45000", "udp 4791"}
LISTEN = """
import select, socket, sys
kinds = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}
ports = [(socket.socket(type=kinds[kind]), int(port)) for kind, port in map(str.split, sys.argv[1:])]
for end, port in ports:
    end.bind(("", port))
    if end.type == socket.SOCK_STREAM:
        end.listen(100)
echoes = [end for end, _ in ports if end.type == socket.SOCK_DGRAM]
print(flush=True)
while sys.stdin not in (ready := select.select([sys.stdin, *echoes], [], [])[0]):
    ready[0].sendto(*ready[0].recvfrom(9))
"""
CALL = """
import contextlib, socket, sys, threading
def call(kind, port):
    end = socket.socket(type={"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}[kind])
    end.settimeout(0.5)
    with contextlib.suppress(OSError):
        end.connect((sys.argv[1], int(port)))
        kind == "udp" and end.send(b"?") and end.recv(9)
        sys.stdout.write(f"{kind} {port}\\n")
for port in sys.argv[2:]:
    threading.Thread(target=call, args=port.split()).start()
"""
START = {
    "firewalld": """mkdir /run/dbus; dbus-daemon --system --fork
        firewalld --nofork --nopid >/root/firewalld.log 2>&1 &
        timeout 60 sh -c 'until firewall-cmd --state >/dev/null 2>&1; do sleep 0.2; done'""",
    "ufw": "/usr/lib/ufw/ufw-init start",
}
PACKAGES = {"firewalld": "dbus firewalld iproute2 nftables", "ufw": "iproute2 nftables procps ufw"}
# A site's own settings, of which the last is in no file.
SET_UP = {
    "firewalld": """firewall-cmd --permanent --zone=work --add-interface=eth0
        firewall-cmd --zone=work --change-interface=eth0; firewall-cmd --zone=work --add-port=80/tcp""",
    "ufw": "ufw allow 22/tcp; ufw --force enable; iptables -I ufw-before-input -p tcp --dport 80 -j ACCEPT",
}
OF_THE_SITE = {"tcp 22", "tcp 80"}


class Site:
    def __init__(self, chroots, network, firewall):
        self.chroots, self.network, self.firewall = chroots, network, firewall
        self.root = chroots.add("one", 13, PACKAGES[firewall])
        (self.root / "etc/ssh/sshd_config.d/port.conf").write_text("Port 2222\n")
        self.peers = [network.addresses["peer"], "10.20.0.0/16", "fd00:7::/64"]

    def boot(self):
        return booted(self.chroots, "one", self.network.enter("one"))

    def run(self, script):
        return self.chroots.run("one", f"set -e; {script}")

    def changes(self, *flags, **variables):
        stated = {
            f"peer_firewall_{name}": value for name, value in {"peers": self.peers, **variables}.items()
        }
        self.last = self.chroots.play("peer_firewall", *flags, **stated)
        return bool(self.chroots.changed(self.last))

    def open_to(self, host):
        command = *self.network.enter(host), sys.executable, "-c", CALL, self.network.addresses["one"], *PORTS
        return set(subprocess.check_output(command, text=True).splitlines())


@pytest.fixture
def site(chroots, firewall):
    with Namespaces(["one", "peer", "stranger"]) as network:
        listen = *network.enter("one"), sys.executable, "-c", LISTEN, *PORTS
        with subprocess.Popen(listen, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as listener:
            listener.stdout.readline()
            yield Site(chroots, network, firewall)


@pytest.mark.parametrize("firewall", ["ufw", pytest.param("firewalld", marks=pytest.mark.slow)])
def test_only_the_peers_get_in(site, firewall):
    with site.boot():
        site.run(f"{START[firewall]}\n{SET_UP[firewall]}")
        assert site.open_to("peer") == OF_THE_SITE
        assert site.changes()
        assert (site.open_to("peer"), site.open_to("stranger")) == (OF_THE_SITE | FOR_PEERS, OF_THE_SITE)
        assert site.changes(state="added", peers=[site.network.addresses["stranger"]])
        assert site.open_to("peer") == site.open_to("stranger") == OF_THE_SITE | FOR_PEERS


@pytest.mark.slow
@pytest.mark.parametrize("firewall", ["ufw", "firewalld"])
def test_the_rules_last_and_only_the_roles_own_are_removed(site, firewall):
    stranger = site.network.addresses["stranger"]
    with site.boot():
        assert not site.changes(), "a firewall that is off stays so"
        assert site.open_to("stranger") == set(PORTS)
        site.run(f"{START[firewall]}\n{SET_UP[firewall]}")
        assert site.changes("--check")
        planned = [line for line in site.last.out.splitlines() if line.startswith("+")]
        assert site.open_to("peer") == OF_THE_SITE
        assert site.changes()
        assert planned == [line for line in site.last.out.splitlines() if line.startswith("+")] != []
        assert not site.changes()

        # By hand, as a finding says. The role must not take these for its own.
        for _ in range(2):
            site.run("\n".join(commands_for(firewall, [stranger])))
        assert site.open_to("stranger") == OF_THE_SITE | FOR_PEERS | {"tcp 2222"}
        assert site.changes(peers=[stranger])
        assert site.open_to("peer") == OF_THE_SITE
        assert site.changes()
        assert site.open_to("stranger") >= OF_THE_SITE | FOR_PEERS
    subprocess.run([*site.network.enter("one"), site.root / "enter", "nft", "flush", "ruleset"], check=True)
    with site.boot():
        site.run(START[firewall])
        assert site.open_to("peer") == FOR_PEERS | {"tcp 22"}
        assert site.changes(state="absent")
        assert (site.open_to("peer"), site.open_to("stranger") > FOR_PEERS) == ({"tcp 22"}, True)
        assert not site.changes(state="absent")
        assert site.changes()
        site.run("ufw disable" if firewall == "ufw" else "true")
    with site.boot():
        assert site.changes(state="absent"), "also from a firewall that is off"
        assert site.run(f"grep -rl --exclude='*.old' {site.peers[1]} /etc/{firewall} || true") == ""
