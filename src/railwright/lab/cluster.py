"""Start, reach and stop a lab."""

import contextlib
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from railwright.lab import access, cache, host, image, layout, routers
from railwright.lab.guest import Guest
from railwright.lab.network import Namespace
from railwright.lab.processes import LabError, LabProcess, run
from railwright.store import documents

_BOOT_SECONDS = 900


class Lab:
    def __init__(
        self,
        folder: Path,
        namespace: Namespace,
        node_count: int,
        debian: int,
        leaves: int = 1,
        spines: int = 0,
    ) -> None:
        self.folder = folder
        self.namespace = namespace
        self.debian, self.leaves, self.spines = debian, leaves, spines
        self.routers: dict[str, Namespace] = {}  # of a lab with spines, by the name of each leaf and spine
        self.guests = {node.name: Guest(node, folder) for node in layout.first_nodes(node_count, leaves)}
        self.inventory = folder / "inventory"

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """Return the lab that was started in this folder, running or not."""
        folder = folder.resolve()
        if not (folder / "lab.json").exists():
            return None
        state = documents.read(folder / "lab.json")
        try:
            namespace = Namespace(LabProcess(*state["holder"]), state["has_user_namespace"])
            lab = cls(
                folder,
                namespace,
                state["nodes"],
                state["debian"],
                state.get("leaves", 1),
                state.get("spines", 0),
            )
            for name, holder in state.get("routers", {}).items():
                lab.routers[name] = namespace._replace(holder=LabProcess(*holder))
            return lab
        except (KeyError, TypeError):
            raise LabError(f"{folder / 'lab.json'} was not written by `railwright lab up`.") from None

    @classmethod
    def running(cls, folder: Path) -> Self:
        lab = cls.find(folder)
        if lab is None or not lab.namespace.holder.is_alive:
            raise LabError(f"No lab is running in {folder}. Start one with `railwright lab up`.")
        return lab

    @classmethod
    def up(
        cls,
        folder: Path,
        node_count: int,
        debian: int,
        say: Callable[[str], None],
        leaves: int = 1,
        spines: int = 0,
    ) -> Self:
        """Start a lab, unless a lab of the same shape already runs in the folder."""
        if leaves > node_count:
            raise LabError(f"{leaves} leaves need as many nodes.")
        if spines and leaves < 2:
            raise LabError("Spines need two leaves or more: add --leaves 2.")
        accelerator = host.accelerator()
        host.check_requirements()
        folder = folder.resolve()
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(cache.locked(folder))
            except OSError as error:
                raise LabError(f"Cannot use {folder} for the lab: {error.strerror}.") from None
            lab = cls.find(folder)
            if lab and lab.namespace.holder.is_alive:
                if (len(lab.guests), lab.debian, lab.leaves, lab.spines) != (
                    node_count,
                    debian,
                    leaves,
                    spines,
                ):
                    raise LabError(
                        f"A lab of {len(lab.guests)} Debian {lab.debian} nodes on {lab.leaves} "
                        f"{'leaves' if lab.leaves > 1 else 'leaf'} and {lab.spines} routed spines "
                        f"already runs in {folder}. "
                        "Stop it first with `railwright lab down`."
                    )
                say("The lab is already running")
                return lab
            if lab:
                lab._clear_away()
            for name in _file_names(node_count):
                if os.path.lexists(folder / name):
                    raise LabError(f"{folder / name} is in the way. Choose another --dir.")
            if not image.cache_entry(debian).exists():
                say(f"Building the Debian {debian} image, which takes a few minutes the first time")
                image.build(debian)
            lab = cls(folder, Namespace.create(), node_count, debian, leaves, spines)
            try:
                lab._start(accelerator, say)
            except BaseException:
                lab.down()
                raise
        return lab

    def _start(self, accelerator: str, say: Callable[[str], None]) -> None:
        nodes = [guest.node for guest in self.guests.values()]
        leaves = sorted({node.leaf for node in nodes})
        for name in [*leaves, *layout.spine_names(self.spines)] if self.spines else ():
            self.routers[name] = Namespace.create(beside=self.namespace)
        shape = {"nodes": len(nodes), "debian": self.debian, "leaves": self.leaves, "spines": self.spines}
        holders = {name: router.holder for name, router in self.routers.items()}
        documents.write(self.folder / "lab.json", {**self.namespace._asdict(), **shape, "routers": holders})
        built = image.cache_entry(self.debian)
        (self.folder / "image").symlink_to(built)
        self.namespace.cable(nodes, bool(self.spines))
        if self.spines:
            routers.cable(self.namespace, self.routers, leaves)
        access.write(self.folder, built, self.namespace, nodes, bool(self.spines))
        boots = {name: guest.boot_cache_entry(built, accelerator) for name, guest in self.guests.items()}

        def start(name: str) -> None:
            guest = self.guests[name]
            guest.start(self.namespace, built, accelerator, boots[name])
            if not boots[name].exists():
                self.wait_for(name, "systemctl is-system-running --wait; echo 3 >/proc/sys/vm/drop_caches")
                cache.fill(boots[name], guest.keep_boot)
            self._set_clock(name)

        verb = "Resuming" if all(boot.exists() for boot in boots.values()) else "Booting"
        say(f"{verb} {', '.join(self.guests)} ({'KVM' if accelerator == 'kvm' else 'software emulation'})")
        pool = ThreadPoolExecutor(layout.MAX_NODES)
        try:
            list(pool.map(start, self.guests))
        finally:
            # On an error or Ctrl-C the other threads end by themselves, once their guests are gone.
            pool.shutdown(wait=False)

    def guest(self, name: str) -> Guest:
        if name not in self.guests:
            raise LabError(f"The lab has no host {name!r}. Its hosts are {', '.join(self.guests)}.")
        return self.guests[name]

    def ssh_command(self, name: str, *options: str) -> list[str]:
        return ["ssh", "-F", str(self.folder / "ssh_config"), *options, self.guest(name).node.name]

    def run(self, name: str, script: str) -> str:
        return run([*self.ssh_command(name), script])

    def wait_for(self, name: str, script: str) -> None:
        """Wait until the script succeeds in a guest that may still be booting."""
        command = [*self.ssh_command(name, "-o", "ConnectTimeout=30"), script]
        deadline = time.monotonic() + _BOOT_SECONDS
        while subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode:
            self.guests[name].monitor("query-status")
            console = (self.guests[name].folder / "console.log").read_text(errors="replace")[-1500:]
            if "Kernel panic" in console or time.monotonic() > deadline:
                raise LabError(f"{name} did not come up. Its console ends:\n{console}")
            time.sleep(1)

    def restore(self, name: str, checkpoint: str) -> None:
        """Restore a guest to a checkpoint of `Guest.save`. Every guest has the checkpoint `booted`."""
        self.guest(name).restore(checkpoint, self.namespace, host.accelerator())
        self._set_clock(name)

    def _set_clock(self, name: str) -> None:
        """Set a guest's time from its hardware clock. A resumed guest still has the time of its snapshot."""
        self.wait_for(name, "date --set=@$(cat /sys/class/rtc/rtc0/since_epoch)")

    def down(self) -> None:
        self.namespace.destroy()
        self._clear_away()
        with contextlib.suppress(OSError):
            self.folder.rmdir()

    def _clear_away(self) -> None:
        """Remove only what the lab made: the folder may hold the user's files too."""
        for router in self.routers.values():
            router.destroy()
        for name in _file_names(len(self.guests)):
            if name in self.guests:
                # A guest outlives the namespace's holder, where that was killed.
                with contextlib.suppress(LabError, FileNotFoundError):
                    self.guests[name].monitor("quit")
                shutil.rmtree(self.folder / name, ignore_errors=True)
            else:
                (self.folder / name).unlink(missing_ok=True)


def _file_names(node_count: int) -> list[str]:
    return [*(node.name for node in layout.first_nodes(node_count)), *access.FILES, "image", "lab.json"]
