"""What the shared source takes from libraries that an export does without.

`apps/exporting/source.py` points the imports here as it copies each file.
"""

import contextlib
import dataclasses
import types
from collections.abc import Callable, Iterator
from typing import Any


class _ArrayType:
    """Takes the place of jaxtyping's annotations, which nothing checks in an export."""

    def __class_getitem__(cls, _: Any) -> type:
        return cls


Array = ArrayLike = Bool = Float = Int = PyTree = _ArrayType


class _PyTreeNode:
    """Flax's frozen dataclass, less what tells JAX of it."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)

    def replace(self: Any, **fields: Any) -> Any:
        return dataclasses.replace(self, **fields)


def _field(pytree_node: bool = True, **options: Any) -> Any:
    return dataclasses.field(**options)


flax = types.SimpleNamespace(struct=types.SimpleNamespace(PyTreeNode=_PyTreeNode, field=_field))


@contextlib.contextmanager
def progress(*_: Any, **__: Any) -> Iterator[Callable[[int], None]]:
    """A service shows no progress."""
    yield lambda amount: None
