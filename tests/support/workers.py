"""Real workers on loopback addresses, which run the probes that a test gives them."""

import secrets
import socket
import time
from pathlib import Path
from unittest import mock

from railwright.node import api
from railwright.node.probe.runtime import run_lock
from railwright.node.util.packing import pack, unpack
from railwright.node.worker import listeners, start
from railwright.node.worker.probe import Host
from railwright.node.worker.relay import deliver
from railwright.testing import Tree

A, B, C = "127.0.0.2", "127.0.0.3", "127.0.0.4"
SETTINGS = {
    "sysroot": "/",
    "user": "",
    "force": True,
    "daemons": [],
    "slurm_job": "",
    "rails": [],
    "traffic": {},
}


class LocalWorkers:
    """A host's name is its address."""

    def __init__(self, *probes):
        self.probes, self.secret, self.hosts = (
            {probe.name: probe for probe in probes},
            secrets.token_hex(16),
            [],
        )
        # Under the usual name, tests that run beside this one would find their node busy.
        self.lock_prefix, self.name = f"railwright-test-{self.secret[:8]}/", "run1"
        with socket.create_server((A, 0)) as free:
            self.port = free.getsockname()[1]

    def start(self, *addresses, lease_seconds=60, snapshot=None, first=(), **settings):
        for address in addresses:
            own = {**SETTINGS, "run": self.name, "options": {}, **settings}
            request = {
                "settings": own,
                "probes": list(self.probes),
                "assignments": [self.assignment("first", first)] if first else [],
                "owner": self.owner(address),
                "listen_on": {"address": address, "port": self.port},
                "lease_seconds": lease_seconds,
            }
            host = Host(snapshot or Tree().snapshot(), own, address, self.secret)
            with (
                mock.patch.object(api, "resolve", self.probes.get),
                mock.patch.object(run_lock, "_PREFIX", self.lock_prefix),
            ):
                state = start._start_worker(request, host, address)
            self.hosts.append(address)
        return state

    def owner(self, address):
        return f"{self.secret[:8]}-{address}"

    def peer(self, link, address=None):
        return {"link": link, "connect_to": address and {"address": address, "port": self.port}}

    @staticmethod
    def assignment(name, orders, patience_seconds=20, seconds=None):
        return {"id": name, "orders": list(orders), "patience_seconds": patience_seconds, "seconds": seconds}

    def message(self, address, **parts):
        usual = {
            "holder": "controller",
            "lease_seconds": 60,
            "assignments": [],
            "wanted": [],
            "wait_seconds": 0,
        }
        return {"worker": address, **usual, **parts}

    def tell(self, address, over_tcp=False, **parts):
        target = {"address": address, "port": self.port} if over_tcp else None
        return deliver(self.secret, {"to": target, "message": self.message(address, **parts)})

    def assign(self, address, *orders, name="wave", **limits):
        assert self.tell(address, assignments=[pack(self.assignment(name, orders, **limits))]) == {
            "completions": {}
        }

    def completion(self, address, name="wave", seconds=40):
        return unpack(self.tell(address, wanted=[name], wait_seconds=seconds)["completions"][name])

    def results(self, address, name="wave"):
        return self.completion(address, name)["results"]

    def is_gone(self, address, seconds=10):
        name, deadline = "@" + listeners.local_name(self.secret, address)[1:], time.monotonic() + seconds
        while name in Path("/proc/net/unix").read_text() and time.monotonic() < deadline:
            time.sleep(0.05)
        return name not in Path("/proc/net/unix").read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for address in self.hosts:
            for holder in "soak", "controller":
                self.tell(address, holder=holder, lease_seconds=0)
