"""Downloads that count only once they are whole and checked."""

import dataclasses
import logging
import os
import sys
import zipfile
import zlib
from pathlib import Path

from depcnn_jax.errors import UserError, brief
from depcnn_jax.storage import DAY, atomic, cache_dir, remove_scratch

log = logging.getLogger(__name__)


def data_dir(name: str) -> Path | None:
    """Returns where the user keeps the files of a data set, if `DEPCNN_DATA_DIR` is set."""
    root = os.environ.get("DEPCNN_DATA_DIR")
    return Path(root).expanduser() / name if root else None


@dataclasses.dataclass(frozen=True)
class Download:
    """A public file. Without a published hash it must be a zip, which carries its own checks."""

    url: str
    checksum: str | None
    algorithm: str = "sha256"

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]

    def fetch(self, remedy: str) -> Path:
        """Returns the file from the cache, downloading it first if need be."""
        path = cache_dir("downloads") / self.name
        if path.exists():
            return path

        import pooch  # Slow to import, and seldom needed.

        remove_scratch(path.parent, older_than=DAY)
        log.info("Downloading %s", self.url)
        pooch.get_logger().setLevel(logging.WARNING)
        downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 16)
        try:
            with atomic(path) as scratch:
                downloader(self.url, str(scratch), None)
                if self.checksum is None:
                    _check_zip(scratch)
                elif pooch.file_hash(str(scratch), self.algorithm) != self.checksum:
                    raise OSError(f"its {self.algorithm} hash is not the published one")
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(
                f"cannot download {self.url} ({brief(error)}); try again, or {remedy}"
            ) from None
        return path


def _check_zip(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} is damaged")
