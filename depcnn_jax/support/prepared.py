"""What `prepare` notes in the cache, so that a run can do without its data, parser and vectors."""

import dataclasses
import functools
import logging
from collections.abc import Callable

from depcnn_jax.support.storage import cache_dir, digest, read_json, write_json
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Source:
    """Something that a config names, and that a compute node may lack.

    Attributes:
        name: What it is, in the config's own words, which are the same under any path.
        origin: Where that is on this machine.
        use: Anything else that its prepared form depends on.
    """

    name: str
    origin: str
    use: str = ""

    def record(self, identity: str) -> None:
        note = {"origin": self.origin, "identity": identity}
        write_json(cache_dir("sources", self._key) / f"{digest(self.origin)}.json", note)

    def recall(self) -> str | None:
        """Returns the identity that was recorded, here or under another path."""
        paths = sorted(cache_dir().glob(f"sources/{self._key}/*.json"))
        known = {note["origin"]: note["identity"] for note in map(read_json, paths)}
        if not known:
            return None
        if self.origin not in known and len(set(known.values())) > 1:
            raise UserError(
                f"cannot find {self.name}, and the cache has different ones prepared from "
                f"{' and '.join(sorted(known))}; prepare this run in a DEPCNN_CACHE_DIR of its own"
            )
        origin = self.origin if self.origin in known else min(known)
        where = "" if self.name.endswith(origin) else f" from {origin}"
        _say_once(f"Using {self.name} as prepared{where}")
        return known[origin]

    def identify(self, look: Callable[[], str]) -> str:
        """Returns what `look` finds, or where the thing is absent, what was recorded."""
        try:
            return look()
        except UserError:
            if identity := self.recall():
                return identity
            raise

    @property
    def _key(self) -> str:
        return digest([self.name, self.use])


@functools.cache
def _say_once(message: str) -> None:
    log.warning(message)
