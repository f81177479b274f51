"""A config that knows which of its values are still defaults.

A stored run keeps the defaults that it began with, but never in place of a value that the user has
set. The value alone cannot tell the two apart.
"""

from typing import Any

from ml_collections import ConfigDict


class TrackedConfig(ConfigDict):
    """Has, for each key that nobody has assigned since `mark_defaults`, where it came from."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        object.__setattr__(self, "_origins", {})  # Any other way would make it a config key.
        super().__init__(*arguments, **options)

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        self._origins.pop(key, None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._origins.update(state["_origins"])


def tracked(values: dict[str, Any]) -> TrackedConfig:
    return TrackedConfig({k: tracked(v) if isinstance(v, dict) else v for k, v in values.items()})


def mark_defaults(config: ConfigDict, origin: str) -> None:
    """Notes that every value is now the default of a `CONFIG:RECIPE`."""
    for key, value in config.items():
        if isinstance(value, ConfigDict):
            mark_defaults(value, origin)
        elif isinstance(config, TrackedConfig):
            config._origins[key] = origin


def default_origins(config: ConfigDict) -> dict[str, str]:
    """Returns the origin of each value that is still a default, by dotted key."""
    origins = dict(config._origins) if isinstance(config, TrackedConfig) else {}
    for name, section in config.items():
        if isinstance(section, ConfigDict):
            origins |= {f"{name}.{key}": origin for key, origin in default_origins(section).items()}
    return origins
