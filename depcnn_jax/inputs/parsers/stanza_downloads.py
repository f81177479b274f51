"""Keeps Stanza from leaving a second copy of each model in the Hugging Face hub's cache."""

import contextlib
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

_HUB_URL = re.compile(r"https://huggingface\.co/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")
_REPLACING = threading.Lock()


@contextlib.contextmanager
def single_copies() -> Iterator[None]:
    """Replaces Stanza's `download_file` for a while, as it has no option for this.

    The hub's client still does the download, so its mirrors, tokens and retries hold. A file that
    the user already has in the hub's cache is copied from there, and stays.
    """
    import huggingface_hub as hub
    from stanza.resources import common

    def download_file(url: str, path: str, *arguments: Any, **options: Any) -> int:
        if not (parts := _HUB_URL.fullmatch(url)):
            return original(url, path, *arguments, **options)
        repository, revision, name = parts.groups()
        with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
            try:
                # This copies from the cache where that has today's file, and adds nothing to it.
                fetched = hub.hf_hub_download(repository, name, revision=revision, local_dir=folder)
                Path(fetched).replace(path)
            except hub.errors.LocalEntryNotFoundError:  # There is no network.
                cached = hub.try_to_load_from_cache(repository, name, revision=revision)
                if not isinstance(cached, str):
                    raise
                shutil.copyfile(cached, path)
        return HTTPStatus.OK

    with _REPLACING:
        original, common.download_file = common.download_file, download_file
        try:
            yield
        finally:
            common.download_file = original
