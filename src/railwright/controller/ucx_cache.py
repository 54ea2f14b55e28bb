"""The controller's builds of UCX, and the source that they are made from."""

import fcntl
import shutil
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit

from ansible.module_utils.urls import open_url

from railwright import cache
from railwright.node.provision import ucx_archive
from railwright.node.provision.changes import Refusal
from railwright.node.provision.ucx_build import BuildFailed
from railwright.node.provision.ucx_recipe import require_checksum

_DOWNLOAD_SECONDS = 60


def cache_folder(stated: str) -> Path:
    return Path(stated).expanduser().absolute() if stated else cache.home() / "ucx"


class BuildCache:
    """`run_folder` lasts for one run of Ansible, and all of its forks see it."""

    def __init__(self, folder: Path, run_folder: Path) -> None:
        self._folder, self._run_folder = folder, run_folder

    def find(self, name: str) -> Path | None:
        entry = self._folder / f"{name}.tar.gz"
        try:
            ucx_archive.check(entry)
        except Refusal:
            return None
        return entry

    def obtain(self, name: str, build: Callable[[], bytes]) -> Path:
        """One host builds while the others of its platform wait. An entry is whole or absent."""
        if entry := self.find(name):
            return entry
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        failure = self._run_folder / f"ucx-{name}.failed"
        with (self._folder / f".{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if entry := self.find(name):
                return entry
            # Or else each host in turn would spend minutes on the same error.
            if failure.exists():
                raise BuildFailed(failure.read_text(errors="replace"))
            try:
                return self._keep(name, build())
            except BuildFailed as error:
                failure.write_text(str(error), errors="replace")
                raise

    def _keep(self, name: str, archive: bytes) -> Path:
        partial = self._folder / f".{name}.partial"
        try:
            partial.write_bytes(archive)
            ucx_archive.check(partial)
            return partial.replace(self._folder / f"{name}.tar.gz")
        finally:
            partial.unlink(missing_ok=True)


def is_url(archive: str) -> bool:
    return archive.startswith(("http://", "https://"))


def download(url: str, checksum: str, target: Path) -> None:
    try:
        with open_url(url, timeout=_DOWNLOAD_SECONDS, decompress=False) as answer, target.open("wb") as file:
            shutil.copyfileobj(answer, file)
    except (OSError, HTTPException, ValueError) as error:
        # The rest of a URL may hold a password or a token.
        host = urlsplit(url).hostname
        said = type(error).__name__ if not isinstance(error, OSError) else error
        raise Refusal(f"ucx_archive cannot be downloaded from {host}: {said}") from None
    require_checksum(target, checksum)
