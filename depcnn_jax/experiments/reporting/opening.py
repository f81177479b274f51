"""What a run prints before it trains."""

from depcnn_jax.models.catalog import encoder_fields
from depcnn_jax.settings import RunSettings

_SIZES = ("windows", "filters", "layers", "relations", "pooling")
_TRAINING = ("optimizer", "learning_rate", "batch_size", "l2", "epochs", "patience")


def main_settings(settings: RunSettings) -> list[str]:
    """Returns a line each for the data, the model and its training, with the config's own keys."""
    model = settings.model.to_dict()
    inputs: dict[str, object] = {"parser": settings.parser, "seed": settings.seed}
    if settings.reads_vectors:
        inputs = {"vectors": settings.vectors} | inputs
    phrases = " and its phrases" if settings.data.phrases else ""
    lines = [f"Data: {settings.data.train}{phrases}, {_listed(inputs)}"]
    if settings.init_from:  # Whose sizes replace the config's.
        return [*lines, f"Model: continues {settings.init_from}"]
    if not settings.has_network:
        return [*lines, f"Model: {settings.model_name}"]

    sizes = [key for key in _SIZES if key in encoder_fields(settings.model.encoder)]
    optional = [key for key in ("hidden", "embedding_dropout") if model[key]]
    shown = {key: model[key] for key in ("embedding", "max_length", *sizes, *optional, "dropout")}
    training = {key: getattr(settings.train, key) for key in _TRAINING}
    if settings.transformer.tune:  # It has a rate of its own, and no table of embeddings.
        del shown["embedding"], training["learning_rate"]
    return [
        *lines,
        f"Model: {settings.model_name}, {_listed(shown)}",
        f"Training: {_listed(training)}",
    ]


def _listed(values: dict[str, object]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())
