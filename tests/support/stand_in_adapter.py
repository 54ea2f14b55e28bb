"""Put into a namespace host's Python. Modules then read its tree, and their verbs calls copy through files.

All else is the product's own code: the payload, the workers, their connections and their schedule.
"""

import os
import time
import zipimport

TREE, SHARED = "/srv/tree", "/srv/shared"
HEALTHY_GBPS = 385.0


class Endpoint:
    packet_bytes = 4096

    def __init__(self, device, port_number, load):
        self._size, name = load.buffer_bytes, os.urandom(12).hex()
        self._memory = self._map(name, os.O_CREAT)
        self.info, self._completed = {"name": name, "host": os.uname().nodename}, []

    def _map(self, name, flags=0):
        """The outbox, and then the inbox."""
        import mmap

        descriptor = os.open(f"{SHARED}/memory/{name}", os.O_RDWR | flags)
        os.fchmod(descriptor, 0o666) if flags else os.unlink(f"{SHARED}/memory/{name}")
        os.ftruncate(descriptor, 2 * self._size)
        return mmap.mmap(descriptor, 0)

    def connect(self, path, peer, labels=(), retries=None):
        self._peer, hosts = self._map(peer["name"]), {self.info["host"], peer["host"]}
        is_slow = len(hosts) > 1 and hosts.intersection(os.listdir(f"{SHARED}/slow"))
        self._gbps = HEALTHY_GBPS / 2 if is_slow else HEALTHY_GBPS

    def _copy(self, source, target, span):
        target[self._size + span.start : self._size + span.stop] = source[span.start : span.stop]

    def fill(self, data):
        self._memory[: len(data)] = data

    def arrived(self):
        return self._memory[self._size :]

    def write(self, span):
        self._copy(self._memory, self._peer, span)

    send = write

    def read(self, span):
        self._copy(self._peer, self._memory, span)

    def expect(self, span):
        pass

    def receive(self):
        pass

    def begin_write(self, queue_pair, span):
        self.write(span)
        self._completed.append((queue_pair, 0))

    def completions(self, seconds):
        completed, self._completed = self._completed, []
        return completed

    def round_trip_us(self, seconds):
        return 4.0

    def stream_gbps(self, seconds, source=None):
        self.write(range(self._size))
        time.sleep(seconds)
        return self._gbps


class Binding:
    NAME = "stand-in"

    def node_types(self):
        return dict.fromkeys(os.listdir(f"{TREE}/sys/class/infiniband"), 1)

    def open_device(self, *_):
        pass

    call = answer = open_device


def _execute(importer, module, execute=zipimport.zipimporter.exec_module):
    execute(importer, module)
    name = module.__name__
    if name in ("ansible.module_utils.basic", "railwright_node.api"):
        with open(f"{SHARED}/runs/{os.uname().nodename}", "a") as runs:
            runs.write(f"{time.monotonic()}\n")
    elif name.endswith(("railwright.collect", "railwright_node.collect")):
        collect = module.collect
        module.collect = lambda root="/", **options: collect(TREE if root == "/" else root, **options)
    elif name == "railwright_node.probe.verbs":
        module.best_binding = lambda *_: Binding()
    elif name == "railwright_node.probe.rdma.endpoint":
        module.Endpoint = Endpoint


zipimport.zipimporter.exec_module = _execute
