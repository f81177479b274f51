"""The settings that a run takes over from the model of `init_from`, and those it refuses."""

import dataclasses
from typing import Any

from depcnn_jax.inference.folder import describe
from depcnn_jax.settings import (
    AUTO,
    BASELINES,
    BLEND,
    NETWORK,
    POOLED,
    ModelSettings,
    RunSettings,
    TransformerSettings,
)
from depcnn_jax.support.errors import located
from depcnn_jax.trees.errors import UserError

_DROPOUT = ("dropout", "embedding_dropout", "dropout_by_word", "word_dropout")
# The `model.*` keys that only a new head may choose.
_OF_THE_HEAD = (
    "hidden",
    "bilinear",
    "differences",
    "symmetric",
    "overlap_features",
    "soft_matches",
    "several_topics",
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
        exact = settings.data.exact_labels or source["task_fields"].get("exact_labels", False)
        data = dataclasses.replace(settings.data, exact_labels=exact)
        settings = dataclasses.replace(settings, learner=learner, ensemble=size, data=data)
    return dataclasses.replace(
        settings,
        model=model,
        transformer=_transformer(settings, source["transformer"], keeps_head),
        vectors="",
        parser=source["parser"] if settings.parser == AUTO else settings.parser,
        train=dataclasses.replace(settings.train, new_head=not keeps_head),
    )


def _transformer(
    settings: RunSettings, theirs: dict[str, Any], keeps_head: bool
) -> TransformerSettings:
    """A transformer that was tuned goes on being tuned, and a head keeps its way to read pairs."""
    ours = settings.transformer
    if not theirs:
        if ours.tune or ours.joint:
            raise UserError(
                f"{settings.init_from} has no transformer in its network; continue it under "
                "another recipe with transformer.tune and transformer.joint off, or leave it out"
            )
        return ours
    joint = theirs["joint"] if keeps_head else ours.joint
    kept = {key: getattr(ours, key) or theirs.get(key, False) for key in ("tune", "best_window")}
    return dataclasses.replace(ours, joint=joint, **kept)


def _model(ours: ModelSettings, theirs: ModelSettings, keeps_head: bool) -> ModelSettings:
    our_keys = ["similarity_weight"]
    # Another recipe's dropout rates and trained word vectors do not suit a pooled transformer.
    if theirs.encoder != POOLED or ours.encoder == POOLED:
        our_keys += _DROPOUT
        if (theirs.embedding, ours.embedding) == ("static", "non_static"):
            our_keys.append("embedding")
    if not keeps_head:
        our_keys += _OF_THE_HEAD
    kept = {key: getattr(ours, key) for key in our_keys}
    if not keeps_head:  # depCNN's depth layer keeps its size, however long the new texts are.
        span = min(theirs.max_length, theirs.depth_span)
        kept |= {"depth_span": span, "max_length": max(ours.max_length, span)}
        kept["query_length"] = ours.query_length and max(ours.query_length, span)
    rates = {key: v for key, v in ours.extra.items() if "dropout" in key and key in theirs.extra}
    return dataclasses.replace(theirs, **kept, extra={**theirs.extra, **rates})
