"""Which names an export may have."""

import importlib.metadata
import keyword
import re
import sys
from collections.abc import Iterable

from depcnn_jax.trees.errors import UserError

_NAME = re.compile(r"[A-Za-z](\w*[A-Za-z0-9])?", re.ASCII)  # Fit for both Python and pip.
# What installs or makes an export, what its libraries import if they can, and later Pythons' own.
_RESERVED = {"depcnn_jax", "pip", "setuptools", "wheel", "build", "pkg_resources", "distutils"}
_RESERVED |= {"sitecustomize", "usercustomize", "annotationlib", "compression", "cpuinfo", "torch"}
_REQUIREMENT = re.compile(r"[\w.-]+")


def check_name(name: str, requirements: Iterable[str]) -> None:
    """Refuses a name that cannot be imported, or that would hide something which is needed."""
    if not _NAME.fullmatch(name) or keyword.iskeyword(name):
        raise UserError(
            f"{name!r} cannot be a Python package's name; end --output in a name of ASCII letters, "
            "digits and inner underscores that is no keyword, such as ticket_model"
        )
    taken = {*sys.stdlib_module_names, *_RESERVED, *_names_of(requirements)}
    if _plain(name) in map(_plain, taken):
        raise UserError(
            f"a package named {name} would shadow a module that Python or the export needs; "
            f"choose another name, such as {name}_model"
        )


def _names_of(requirements: Iterable[str]) -> set[str]:
    """Returns the names of these distributions, of all that they need, and of their modules."""
    waiting, seen, modules = list(requirements), set(), set[str]()
    while waiting:
        name = _plain(_REQUIREMENT.findall(waiting.pop())[0])
        if name in seen:
            continue
        seen.add(name)
        try:
            distribution = importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:  # It is for another platform.
            continue
        modules.update(re.findall(r"^\w+", distribution.read_text("RECORD") or "", re.MULTILINE))
        waiting += (each for each in distribution.requires or () if "extra ==" not in each)
    return seen | modules


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
