"""Finds a transformer that `hf:NAME_OR_FOLDER` names, on the Hugging Face hub or in a folder."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from depcnn_jax.support import notices
from depcnn_jax.support.errors import brief, unreadable
from depcnn_jax.support.storage import cache_dir, digest, files_digest, read_json, write_json
from depcnn_jax.trees.errors import UserError

PREFIX = "hf:"
REMEDY = "check the name and the network, or name a model's folder"


class Incomplete(UserError):
    """Some of a model is in the hub's cache, and the rest cannot be had or shown to be absent."""


def name_or_folder(name: str) -> str:
    """Returns the absolute folder, if there is one of that name, or else the name on the hub."""
    model = name.removeprefix(PREFIX)
    folder = Path(model).expanduser()
    return str(folder.absolute()) if model and folder.is_dir() else model


def config_file(name: str) -> Path:
    """Returns the model's `config.json`, which is downloaded only if the hub's cache lacks it."""
    model = name_or_folder(name)
    if Path(model).is_absolute():
        if not (config := Path(model, "config.json")).is_file():
            raise UserError(f"there is no config.json in {model}; {REMEDY}")
        return config
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with unreadable(name, REMEDY):
        cached = try_to_load_from_cache(model, "config.json")
        # Otherwise it is None, or a marker that says it was once absent.
        return Path(cached if isinstance(cached, str) else hf_hub_download(model, "config.json"))


def identify(name: str) -> str:
    """Returns a hash of the folder's files, or the commit in the hub's local cache."""
    folder = config_file(name).parent
    if not Path(name_or_folder(name)).is_absolute():
        return folder.name
    identity = files_digest(filter(Path.is_file, folder.iterdir()))
    modules = [file for file in folder.glob("[0-9]_*/*") if file.is_file()]  # A sentence encoder's.
    return f"{identity} +{files_digest(modules)}" if modules else identity


def has(name: str, file: str) -> bool:
    """Tells whether the model has a file. That the hub's cache lacks it proves nothing.

    Other libraries fetch only what they read, and offline the hub's client gives what there is.
    """
    model, folder = name_or_folder(name), config_file(name).parent
    if Path(model).is_absolute() or (folder / file).is_file():
        return (folder / file).is_file()
    from huggingface_hub import try_to_load_from_cache

    if try_to_load_from_cache(model, file, revision=folder.name):  # It was found to be absent.
        return False
    with _reaching(name, f"cannot tell whether it has {file}"):
        return file in _listing(model, folder.name)


def fetch(name: str, file: str) -> Path:
    """Returns a file that the model must have, which is downloaded if the hub's cache lacks it."""
    if not has(name, file):
        raise UserError(f"{name} has no {file}; copy the whole model again, or name another")
    folder = config_file(name).parent
    if not (folder / file).is_file():
        from huggingface_hub import hf_hub_download

        with _reaching(name, f"cannot fetch its {file}"):
            return Path(hf_hub_download(name_or_folder(name), file, revision=folder.name))
    return folder / file


def read(name: str, file: str, required: bool = False) -> Any:
    """Returns the content of one of the model's JSON files. One that it does not have is empty."""
    if not (required or has(name, file)):
        return {}
    with unreadable(f"{file} of {name}", "copy the whole model again"):
        return json.loads(fetch(name, file).read_bytes())


def notice(name: str, identity: str) -> str:
    """Returns the model's source and licence, for NOTICE.txt."""
    return notices.cached_notice(
        name, identity, lambda: notices.transformer_notice(name_or_folder(name), identify(name))
    )


def _listing(model: str, commit: str) -> list[str]:
    """Returns the names of a commit's files. The hub is asked only once."""
    import huggingface_hub

    # Its later versions keep the list of every download, and the error says that there was none.
    with contextlib.suppress(Exception):
        return [file.path for file in huggingface_hub.get_cached_repo_tree(model, revision=commit)]
    if not (path := cache_dir("transformers") / f"{digest([model, commit])}.json").exists():
        write_json(path, huggingface_hub.HfApi().list_repo_files(model, revision=commit))
    return read_json(path)


@contextlib.contextmanager
def _reaching(name: str, failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's and the network's errors share no base class.
        raise Incomplete(
            f"{name} is only partly downloaded, and we {failure} ({brief(error)}); run this once "
            "when the hub can be reached, or name a folder that holds all of the model's files"
        ) from None
