"""Tables of encoders, tasks, losses and optimisers by name, which users' code can add to."""

import difflib
import linecache
import logging
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_E = TypeVar("_E")
_PACKAGE = "depcnn_jax."


class Plugin(NamedTuple):
    """The file or notebook cell that registered something from outside the package."""

    file: str
    source: str


class Registry(dict[str, _T]):
    """Entries of one `kind` by name. Looking up another name raises a `UserError`.

    Attributes:
        plugins: Where each entry from outside the package came from.
        replaceable: Whether such an entry may take the place of one of the package's.
    """

    def __init__(self, kind: str, replaceable: bool = False) -> None:
        self.kind, self.replaceable = kind, replaceable
        self.plugins: dict[str, Plugin] = {}

    def __missing__(self, name: str) -> NoReturn:
        nearest = difflib.get_close_matches(name, self, n=1, cutoff=0.75)
        if nearest:
            hint = f"did you mean {nearest[0]}? Or "
        elif self:
            hint = f"choose from {', '.join(sorted(self))}, or "
        else:
            hint = ""
        raise UserError(
            f"unknown {self.kind} {name!r}; {hint}for one of your own, "
            "import its file first (--plugin=FILE.py on the command line)"
        )

    def decorator(
        self, name: str, check: Callable[[Any], None] = lambda entry: None
    ) -> Callable[[_E], _E]:
        """Returns a decorator that checks and adds an entry. Only `register_*` may call it."""
        if not isinstance(name, str):
            raise TypeError(f'name the {self.kind}, as in @register_{self.kind}("mine")')
        frame = sys._getframe(2)  # The code that called `register_*`.
        file = frame.f_code.co_filename
        module = frame.f_globals.get("__name__", "")

        def add(entry: Any) -> Any:
            if name in self:
                self._check_taken_name(name, entry)
            check(entry)
            self[name] = entry
            if not (module.startswith(_PACKAGE) or entry.__module__.startswith(_PACKAGE)):
                linecache.checkcache(file)
                self.plugins[name] = Plugin(file, "".join(linecache.getlines(file)))
            return entry

        return add

    def _check_taken_name(self, name: str, entry: object) -> None:
        if name in self.plugins and _title(self[name]) == _title(entry):
            return  # The same definition, from a file or notebook cell that is run twice.
        if name in self.plugins or not self.replaceable:
            raise UserError(f"the name {name!r} belongs to {_title(self[name])}; pick another")
        log.warning("%s takes the place of the package's %s %r", _title(entry), self.kind, name)


def _title(entry: object) -> str:
    return getattr(entry, "__qualname__", type(entry).__name__)
