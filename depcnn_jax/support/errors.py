"""Turns failures into a `UserError` that says where and why."""

import contextlib
import importlib.util
import shlex
import sys
from collections.abc import Iterator

from depcnn_jax.trees.errors import UserError


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Puts `where` before the message of a `UserError` raised inside."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


@contextlib.contextmanager
def unreadable(name: str, remedy: str) -> Iterator[None]:
    """Turns any failure of a library that reads a file into a `UserError`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"cannot read {name} ({brief(error)}); {remedy}") from None


def require(module: str, packages: str, alternative: str) -> None:
    """Checks that an optional dependency is installed, without paying for its import."""
    if importlib.util.find_spec(module) is None:
        command = f"{shlex.quote(sys.executable)} -m pip install {packages}"
        raise UserError(f"{module} is not installed; run `{command}`, or {alternative}")


def brief(error: BaseException) -> str:
    """Shortens a library's error to fit inside one of ours."""
    return " ".join(str(error).split())[:200] or type(error).__name__
