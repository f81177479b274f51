"""The cache folder, content hashes, and writes that happen whole or not at all."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from depcnn_jax.support.errors import brief
from depcnn_jax.support.json_text import from_json, repair, to_json
from depcnn_jax.support.permissions import Permissions, permissions_within, set_permissions
from depcnn_jax.support.scratch import delete, held, remove_scratch, scratch_name
from depcnn_jax.trees.errors import UserError

DAY = 86_400
CHECKSUMS = "checksums.json"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_dir(*parts: str) -> Path:
    """Returns a folder inside `DEPCNN_CACHE_DIR`, creating it if need be."""
    folder = _cache_root().joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"cannot create {folder} ({error.strerror}); set DEPCNN_CACHE_DIR to a writable folder"
        ) from None
    return folder


def _cache_root() -> Path:
    import platformdirs

    root = os.environ.get("DEPCNN_CACHE_DIR") or platformdirs.user_cache_dir("depcnn_jax")
    return Path(root).expanduser().absolute()


def digest(value: Any) -> str:
    """Hashes anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def files_digest(paths: Iterable[Path]) -> str:
    """Hashes the content of files. A file is read again only if it has been touched."""
    hashes = []
    for path in sorted(paths):
        status = path.stat()
        stamp = [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        note = _cache_root() / "hashes" / digest(stamp)
        hashes.append(read_json(note) if note.exists() else _checksum(path))
        if not note.exists():
            with contextlib.suppress(OSError):  # The note only saves time.
                note.parent.mkdir(parents=True, exist_ok=True)
                write_json(note, hashes[-1])
    return digest(hashes)


def write_checksums(folder: Path) -> None:
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    sums = {file.relative_to(folder).as_posix(): _checksum(file) for file in files}
    write_json(folder / CHECKSUMS, sums)


def damage(folder: Path) -> str:
    """Says what has changed since `write_checksums`, if anything."""
    try:
        sums = read_json(folder / CHECKSUMS)
        return next((f"{n} has changed" for n in sums if _checksum(folder / n) != sums[n]), "")
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        return brief(error)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a private scratch path for a file or folder, and renames it to `path` on success.

    What it replaces keeps its permissions. What killed writers left beside it is removed.
    The folders above it are made if need be.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_scratch(path.parent, older_than=DAY)
    private, placeholder = scratch_name(path.parent), _placeholder(path)
    at_first = permissions_within(path) or permissions_within(placeholder)
    try:
        with held(private) as scratch:
            yield scratch
            for file in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
                _sync(file)
            _replace(scratch, path, permissions_within(path) or at_first)
    except OSError as error:
        if error.errno in _NO_ROOM or str(error.filename).startswith(str(private)):
            error.filename = str(path)  # Otherwise the error names no file, or the scratch.
            del error.filename2
        raise
    delete(placeholder)


def new_folder(output: str | os.PathLike, what: str) -> Path:
    """Returns the path of a folder for `atomic` to write, or refuses one that is in use."""
    path = Path(output).expanduser()
    if os.fspath(output) == "-" or (path.exists() and (path.is_file() or any(path.iterdir()))):
        raise UserError(f"cannot save {what} as {output}, which is in use; name a new folder")
    check_writable(path.resolve().parent, "--output")
    return path.resolve()


def check_writable(folder: Path, flag: str) -> None:
    """Refuses a folder that can be neither written in nor made. It leaves nothing behind."""
    # Unlike `Path.exists`, this raises no error inside a folder that may not be entered.
    existing = next(filter(os.path.exists, (folder, *folder.absolute().parents)))
    if not existing.is_dir():
        raise UserError(f"{existing} is a file; name a folder with {flag}")
    try:  # Only trying tells, since modes do not bind root or a network's server.
        (probe := scratch_name(existing)).mkdir()
    except OSError as error:
        raise UserError(
            f"cannot write in {existing} ({error.strerror}); name another folder with {flag}"
        ) from None
    delete(probe)


def _replace(scratch: Path, path: Path, permissions: dict[Path, Permissions]) -> None:
    for name, wanted in sorted(permissions.items(), reverse=True):  # A folder after its files.
        if (scratch / name).exists():
            set_permissions(scratch / name, wanted)
    mode = stat.S_IMODE(scratch.stat().st_mode)
    if is_read_only_folder := scratch.is_dir() and not mode & stat.S_IWUSR:
        scratch.chmod(mode | stat.S_IWUSR)  # Or it could not be moved.
    scratch.replace(path)
    if is_read_only_folder:
        path.chmod(mode)


def remove(path: Path) -> None:
    """Deletes a file or folder, if it is there. No half of it is ever seen under its name."""
    scratch = scratch_name(path.parent)
    try:
        with contextlib.suppress(FileNotFoundError):
            path.replace(scratch)
    finally:
        delete(scratch)


def withdraw(path: Path) -> None:
    """Deletes a file that will be written again. An empty one keeps its permissions until then."""
    for permissions in permissions_within(path).values():
        with contextlib.suppress(FileExistsError):
            _placeholder(path).touch(exist_ok=False)
        set_permissions(_placeholder(path), permissions)
    remove(path)


def _placeholder(path: Path) -> Path:
    return path.with_name(f".depcnn-{digest(path.name)}.mode")


def check_renames(folder: Path) -> None:
    """Fails on a mount where `atomic` would not work."""
    with held(scratch_name(folder)) as probe:
        inner = probe / "old"
        inner.mkdir(parents=True)
        for name in "ab":
            (inner / name).touch()
        try:
            (inner / "a").replace(inner / "b")
            inner.replace(probe / "new")
        except OSError as error:
            raise UserError(
                f"cannot rename both files and folders in {folder} ({error.strerror}); "
                "use a file system that can, such as a bucket with a hierarchical namespace"
            ) from None


def _sync(path: Path) -> None:
    """Without this, a node that loses power can leave an empty file under the new name."""
    if os.name == "posix":  # Windows syncs only what is open for writing.
        with path.open("rb") as file:
            os.fsync(file)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Copies a file that never changes; on one file system the copy takes no space."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def copy_folder(source: Path, target: Path) -> None:
    """Copies files that never change. Unlike `copytree` it sets no modes, which buckets lack."""
    target.mkdir()
    for path in source.iterdir():
        if path.is_dir():
            copy_folder(path, target / path.name)
        else:
            link_or_copy(path, target / path.name)


def read_json(path: Path) -> Any:
    return from_json(path.read_text(encoding="utf-8"))


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, "utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value, indent=2, is_stored=True) + "\n")


def read_json_lines(path: Path) -> list[Any]:
    with path.open(encoding="utf-8") as file:
        return list(map(from_json, file))


def write_json_lines(path: Path, values: Iterable[Any]) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(repair(to_json(value, is_stored=True)) + "\n" for value in values)
