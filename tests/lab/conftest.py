"""One lab at a time, put back to a checkpoint for each test.

With RAILWRIGHT_TEST_LAB=DIR the lab and its checkpoints outlive the run, which spares the next one minutes.
"""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from railwright.lab import faults
from railwright.lab.cluster import Lab
from support.chroots import Chroots
from support.commands import railwright


class Labs:
    def __init__(self, folder):
        self.folder = folder

    def bare(self, nodes=2, debian=13, leaves=1, spines=0):
        lab = Lab.find(self.folder)
        if lab and (len(lab.guests), lab.debian, lab.leaves, lab.spines) != (nodes, debian, leaves, spines):
            lab.down()
        lab = Lab.up(self.folder, nodes, debian, print, leaves, spines)
        self.restore(lab, "booted")
        return lab

    def provisioned(self, nodes=2, leaves=1, spines=0, roles="all"):
        lab = Lab.find(self.folder)
        if (
            lab
            and (len(lab.guests), lab.debian, lab.leaves, lab.spines) == (nodes, 13, leaves, spines)
            and self.has(lab, "provisioned")
        ):
            self.restore(lab, "provisioned")
            return lab
        lab = self.bare(nodes, leaves=leaves, spines=spines)
        run = railwright("provision", "-i", lab.inventory, "--tags", roles)
        assert run.code == 0, run
        assert f"Changed: node[1-{nodes}]" in run.out
        for guest in lab.guests.values():
            guest.save("provisioned")
        return lab

    @staticmethod
    def has(lab, checkpoint):
        listing = {"command-line": "info snapshots"}
        return checkpoint in lab.guests["node1"].monitor("human-monitor-command", **listing).split()

    @staticmethod
    def restore(lab, checkpoint, hosts=None):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda host: lab.restore(host, checkpoint), hosts or lab.guests))
        faults.fix_cables(lab)

    def stop(self):
        if lab := Lab.find(self.folder):
            lab.down()


@pytest.fixture(scope="session")
def labs(tmp_path_factory):
    kept = os.environ.get("RAILWRIGHT_TEST_LAB")
    labs = Labs(Path(kept) if kept else tmp_path_factory.mktemp("a lab"))
    yield labs
    if not kept:
        labs.stop()


@pytest.fixture(autouse=True)
def own_folder_and_connections(tmp_path, monkeypatch):
    """A shared SSH connection does not survive a checkpoint."""
    monkeypatch.chdir(tmp_path)
    with tempfile.TemporaryDirectory() as sockets:
        monkeypatch.setenv("ANSIBLE_SSH_CONTROL_PATH_DIR", sockets)
        yield


@pytest.fixture
def chroots(tmp_path):
    chroots = Chroots(tmp_path)
    yield chroots
    chroots.close()


@pytest.fixture
def bare(labs):
    return labs.bare()


@pytest.fixture
def provisioned(labs):
    return labs.provisioned()
