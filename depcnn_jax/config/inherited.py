"""The settings that a run with `init_from` takes from that model, in place of its config's."""

import dataclasses

from depcnn_jax.config.editions import AUTO
from depcnn_jax.errors import UserError, located
from depcnn_jax.inference.folder import describe
from depcnn_jax.settings import BASELINES, BLEND, NETWORK, ModelSettings, RunSettings

# The `model.*` keys that shape no weight, and those that only a new head may choose.
_FREE = ("dropout", "embedding_dropout", "word_dropout", "similarity_weight")
_OF_THE_HEAD = (
    "hidden",
    "bilinear",
    "differences",
    "symmetric",
    "overlap_features",
    "soft_matches",
)


def inherited(settings: RunSettings) -> RunSettings:
    """Returns the settings under which the weights of `init_from` fit."""
    if not settings.init_from:
        if settings.train.freeze_encoder or settings.train.new_head:
            raise UserError("train.freeze_encoder and train.new_head need init_from; name a model")
        return settings
    with located("init_from"):
        source = describe(settings.init_from)
    keeps_head = source["task"] == settings.task and not settings.train.new_head
    if not settings.has_network or set(source["linear"]) & set(BASELINES):
        raise UserError(
            "a linear baseline is not fine-tuned; leave out init_from, and use all rows"
        )
    if not (keeps_head or source["ensemble"]):
        raise UserError(f"{settings.init_from} has no network to put a new head on; leave it out")

    model = _model(settings.model, ModelSettings.from_dict(source["settings"]), keeps_head)
    if keeps_head:
        size = max(source["ensemble"], 1) if settings.ensemble == 1 else settings.ensemble
        learner = BLEND if source["linear"] else NETWORK
        settings = dataclasses.replace(settings, learner=learner, ensemble=size)
    return dataclasses.replace(
        settings,
        model=model,
        vectors="",
        parser=source["parser"] if settings.parser == AUTO else settings.parser,
        train=dataclasses.replace(settings.train, new_head=not keeps_head),
    )


def _model(ours: ModelSettings, theirs: ModelSettings, keeps_head: bool) -> ModelSettings:
    own = {key: getattr(ours, key) for key in _FREE + _OF_THE_HEAD * (not keeps_head)}
    if (theirs.embedding, ours.embedding) == ("static", "non_static"):
        own["embedding"] = ours.embedding
    if not keeps_head:  # depCNN's depth layer keeps its size, however long the new texts are.
        span = min(theirs.max_length, theirs.depth_span)
        own |= {"depth_span": span, "max_length": max(ours.max_length, span)}
        own["query_length"] = ours.query_length and max(ours.query_length, span)
    rates = {key: v for key, v in ours.own.items() if "dropout" in key and key in theirs.own}
    return dataclasses.replace(theirs, **own, own={**theirs.own, **rates})
