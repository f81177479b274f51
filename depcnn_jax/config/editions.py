"""The defaults of configs, today's and those that stored runs began with.

Edition 1 had the recipe `best` for single texts, Stanza and GloVe, and no clean-up of spelling.
In every config it had `data.edition` 1.
"""

import contextlib
import contextvars
from collections.abc import Iterator

from ml_collections import ConfigDict

from depcnn_jax.jobs.workdir import EDITION
from depcnn_jax.models.encoder import Stock

AUTO = "auto"  # As a parser: none, unless the model cannot do without one.

_edition = contextvars.ContextVar("edition", default=EDITION)


@contextlib.contextmanager
def edition(number: int | None) -> Iterator[None]:
    """Makes configs load with an edition's defaults, or for None with today's."""
    token = _edition.set(number or EDITION)
    try:
        yield
    finally:
        _edition.reset(token)


def current_edition() -> int:
    return _edition.get()


def recipe_for_texts() -> str:
    return "best" if _edition.get() == 1 else Stock("blend")


def for_users_files(config: ConfigDict, **model: float) -> ConfigDict:
    """Makes a config need no download, and read all spellings of a word alike.

    Args:
        model: Other `model.*` keys that the first edition did not set.
    """
    if _edition.get() > 1:
        config.vectors, config.data.check_labels = "subword", True
        config.model.update(plain_spelling=True, lowercase=True, **model)
        config.parser = AUTO
    return config
