"""Downloads that go on where they broke off, and count only once they are whole and checked."""

import dataclasses
import hashlib
import logging
import os
import time
import zipfile
import zlib
from http import HTTPStatus
from pathlib import Path

import filelock

from depcnn_jax.support.errors import brief
from depcnn_jax.support.progress import progress
from depcnn_jax.support.storage import atomic, cache_dir, digest
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

_TIMEOUT = 30.0  # Seconds to connect, and seconds of silence.
_PAUSES = (1.0, 2.0, 4.0)  # Seconds between attempts that get no further.
_CHUNK = 1 << 16
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def data_dir(name: str) -> Path | None:
    """Returns where the user keeps the files of a data set, if `DEPCNN_DATA_DIR` is set."""
    root = os.environ.get("DEPCNN_DATA_DIR")
    return Path(root).expanduser() / name if root else None


class _UnavailableError(Exception):
    """An address that is not worth another attempt."""


@dataclasses.dataclass(frozen=True)
class Download:
    """A public file. Without a published hash it must be a zip, which carries its own checks.

    Attributes:
        mirrors: Copies to try in turn. One that was packed anew has a hash of its own.
    """

    url: str
    checksum: str | None
    algorithm: str = "sha256"
    mirrors: tuple["Download", ...] = ()

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]

    def also_at(self, url: str, checksum: str | None = None) -> "Download":
        mirror = Download(url, checksum or self.checksum, self.algorithm)
        return dataclasses.replace(self, mirrors=(*self.mirrors, mirror))

    def fetch(self, remedy: str) -> Path:
        """Returns the file from the cache, downloading it first if need be."""
        path = cache_dir("downloads") / self.name
        if path.exists():
            return path
        unfinished = cache_dir("downloads", "unfinished")
        with filelock.FileLock(unfinished / f"{self.name}.lock"):  # Jobs of an array take turns.
            if not path.exists():
                self._download(path, unfinished, remedy)
            for stale in unfinished.glob(f"{self.name}.{'?' * 32}"):
                stale.unlink()
        return path

    def _download(self, path: Path, unfinished: Path, remedy: str) -> None:
        """Tries each address in turn, until one gives the whole file."""
        causes = []
        for copy in (self, *self.mirrors):
            # Addresses with the same bytes go on from each other's.
            part = unfinished / f"{self.name}.{digest(copy.checksum or copy.url)}"
            try:
                copy._complete(part)
            except _UnavailableError as error:
                causes.append(f"{copy.url} ({error})")
                continue
            with atomic(path) as scratch:
                part.replace(scratch)
            break
        if not path.exists():
            raise UserError(f"cannot download {' or '.join(causes)}; try again, or {remedy}")

    def _complete(self, part: Path) -> None:
        import requests  # Slow to import, and seldom needed.

        log.info("Downloading %s", self.url)
        part.touch()
        furthest, pauses = part.stat().st_size, iter(_PAUSES)
        while True:
            try:
                was_resumed = self._append(part)
                cause = self._fault(part)
                if not cause:
                    return
                part.write_bytes(b"")
                if not was_resumed:  # Otherwise the fault may lie in an earlier attempt's bytes.
                    raise _UnavailableError(cause)
            except requests.RequestException as error:
                cause = brief(error)
            if part.stat().st_size > furthest:
                furthest, pauses = part.stat().st_size, iter(_PAUSES)
            if (pause := next(pauses, None)) is None:
                raise _UnavailableError(cause)
            log.info("Trying again from byte %s (%s)", f"{part.stat().st_size:,}", cause)
            time.sleep(pause)

    def _append(self, part: Path) -> bool:
        """Gets the rest of the file, and tells whether any earlier bytes were kept."""
        import requests

        had = part.stat().st_size
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={had}-"} if had else {})
        with requests.get(self.url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
            status = response.status_code
            if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return True
            if 400 <= status < 500 and status not in _PASSING:
                raise _UnavailableError(f"{status} {response.reason}")
            response.raise_for_status()
            if status != HTTPStatus.PARTIAL_CONTENT:  # A server may ignore the range.
                had = 0
            total = had + int(response.headers.get("Content-Length", 0))
            with part.open("ab" if had else "wb") as file, progress("Bytes", total, had) as advance:
                for chunk in response.iter_content(_CHUNK):
                    advance(file.write(chunk))
        return had > 0

    def _fault(self, part: Path) -> str:
        if self.checksum:
            with part.open("rb") as file:
                is_right = hashlib.file_digest(file, self.algorithm).hexdigest() == self.checksum
            return "" if is_right else f"its {self.algorithm} hash is not the published one"
        try:
            with zipfile.ZipFile(part) as archive:
                damaged = archive.testzip()
            return f"{damaged} is damaged" if damaged else ""
        except (zipfile.BadZipFile, zlib.error) as error:
            return brief(error)
