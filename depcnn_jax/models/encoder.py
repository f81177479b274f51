"""The encoder contract, and the table of encoders by name."""

import dataclasses
import linecache
import sys
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

import flax.linen as nn
from jaxtyping import Array, Float

from depcnn_jax.data.batch import Batch
from depcnn_jax.errors import UserError
from depcnn_jax.text.tree import TreeKind


class Encoder(nn.Module):
    """Turns each text of a batch into one vector, which must not depend on the other texts.

    A subclass's fields are filled from the `model.*` config keys of the same names.

    Attributes:
        trees: The kind of tree that the encoder reads.
        unpenalized: The top-level parameters that the L2 term leaves out, by how their names start.
    """

    trees: ClassVar[TreeKind] = "dependency"
    unpenalized: ClassVar[tuple[str, ...]] = ()

    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts features"]:
        """Encodes a batch, given the vectors of its distinct words.

        Node `i` has the vector `rows[batch.index[i]]`. `train` switches dropout on.
        """
        raise NotImplementedError

    @nn.nowrap
    def pretrainer(self) -> "Encoder | None":
        """Returns an encoder to train first. Its parameters and the word vectors are then frozen.

        This encoder must hold those parameters under the same names.
        """
        return None


class Plugin(NamedTuple):
    """The file or notebook cell that registered an encoder from outside the package."""

    file: str
    source: str


ENCODERS: dict[str, type[Encoder]] = {}
PLUGINS: dict[str, Plugin] = {}

_E = TypeVar("_E", bound=type[Encoder])


def register_encoder(name: str) -> Callable[[_E], _E]:
    """Makes a subclass of `Encoder` available as `model.encoder=name`. Use it as a decorator."""

    file = sys._getframe(1).f_code.co_filename

    def register(cls: _E) -> _E:
        if not issubclass(cls, Encoder):
            raise TypeError(f"{cls.__name__} must subclass depcnn_jax.Encoder")
        # The same class may come again, from a file or notebook cell that is run twice.
        if ENCODERS.get(name, cls).__qualname__ != cls.__qualname__:
            raise UserError(f"the name {name!r} belongs to {ENCODERS[name].__name__}; pick another")
        ENCODERS[name] = cls
        if not cls.__module__.startswith("depcnn_jax."):
            linecache.checkcache(file)
            PLUGINS[name] = Plugin(file, "".join(linecache.getlines(file)))
        return cls

    return register


def encoder_class(name: str) -> type[Encoder]:
    if name not in ENCODERS:
        raise UserError(
            f"unknown encoder {name!r}; choose from {', '.join(ENCODERS)}, or for one of your own, "
            "import its file first (--plugin=FILE.py on the command line)"
        )
    return ENCODERS[name]


def encoder_fields(name: str) -> dict[str, Any]:
    """Returns the settings that an encoder takes, with their defaults."""
    fields = dataclasses.fields(encoder_class(name))
    # A config key has its default's type, so `rate: float = 1` would refuse 0.5.
    return {
        f.name: float(f.default)
        if f.type in (float, "float") and type(f.default) is int
        else f.default
        for f in fields
        if f.name not in ("parent", "name")
    }


def build_encoder(settings: Mapping[str, Any]) -> Encoder:
    """Builds the encoder that `settings["encoder"]` names, from the settings that it takes."""
    name = settings["encoder"]
    values: dict[str, Any] = {
        # JSON turns tuples into lists, and a module must be hashable.
        key: tuple(value) if isinstance(value, list) else value
        for key, value in settings.items()
        if key in encoder_fields(name)
    }
    return encoder_class(name)(**values)
