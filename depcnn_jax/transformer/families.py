"""How each family of Hugging Face checkpoints names its sizes and its weights."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from depcnn_jax.transformer import fields
from depcnn_jax.transformer.architecture import Architecture, Unsupported
from depcnn_jax.transformer.fields import Config, Fields
from depcnn_jax.trees.errors import UserError


@dataclasses.dataclass(frozen=True)
class Family:
    """Maps our parameters' names to those of a checkpoint.

    Attributes:
        prefix: What a checkpoint with a head puts before the names of the encoder's weights.
        known: The fields that `config.json` may have.
        architecture: Reads that file.
        layer: The start of the names in each layer.
        in_layer: The dense layers and norms of a layer. Several are joined along their outputs.
        others: The rest of the encoder. `table` is that of the piece vectors.
        first_position: Gives the row of the position embeddings that the first piece has.
        head: Gives the changes to the architecture that a sequence classifier has.
        in_head: Its layers after pooling, and as `classifier` its last one.
    """

    prefix: str
    known: Fields
    architecture: Callable[[Config], Architecture]
    layer: str
    in_layer: Mapping[str, tuple[str, ...]]
    others: Mapping[str, str]
    first_position: Callable[[Config], int]
    head: Callable[[Config], dict[str, Any]]
    in_head: Mapping[str, str]


def _bert(config: Config) -> Architecture:
    return Architecture(
        dim=config["hidden_size"],
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        feed_forward=config["intermediate_size"],
        window=config["max_position_embeddings"],
        activation=config.get("hidden_act", "gelu"),
        token_types=config.get("type_vocab_size", 2),
        norm_epsilon=config.get("layer_norm_eps", 1e-12),
    )


def _mpnet(config: Config) -> Architecture:
    return dataclasses.replace(_bert(config), token_types=0, relative_buckets=32)


def _distilbert(config: Config) -> Architecture:
    sizes = ("dim", "n_layers", "n_heads", "hidden_dim", "max_position_embeddings")
    return Architecture(*(config[size] for size in sizes), config.get("activation", "gelu"))  # type: ignore[call-arg]


def _modernbert(config: Config) -> Architecture:
    layers, period = config["num_hidden_layers"], config.get("global_attn_every_n_layers", 3)
    kinds = config.get("layer_types") or [
        "sliding_attention" if depth % period else "full_attention" for depth in range(layers)
    ]
    # Checkpoints from before version 5 of `transformers` have a key for each base.
    rotary = config.get("rope_parameters") or {
        "full_attention": {"rope_theta": config.get("global_rope_theta", 160_000)},
        "sliding_attention": {"rope_theta": config.get("local_rope_theta", 10_000)},
    }
    if unknown := set(kinds) - {"sliding_attention", "full_attention"}:
        raise Unsupported(f"has layers of the type {min(unknown)}")
    for kind in kinds:
        fields.ROTARY.checked(rotary[kind], "config.json")
    reach = config.get("local_attention", 128) // 2
    biases = {"attention": "attention", "feed_forward": "mlp", "norm": "norm"}
    biases["projection"] = "classifier"
    return Architecture(
        dim=config["hidden_size"],
        layers=layers,
        heads=config["num_attention_heads"],
        feed_forward=config["intermediate_size"],
        window=config["max_position_embeddings"],
        activation=config.get("hidden_activation", "gelu"),
        norm_epsilon=config.get("norm_eps", 1e-5),
        pre_norm=True,
        gated=True,
        unbiased=tuple(kind for kind, key in biases.items() if not config.get(f"{key}_bias")),
        rotary_bases=tuple(float(rotary[kind]["rope_theta"]) for kind in kinds),
        local_reach=tuple(reach if kind == "sliding_attention" else 0 for kind in kinds),
    )


def _dense_on_first_piece(width: str, activation: str) -> Callable[[Config], dict[str, Any]]:
    return lambda config: {"pooling": "cls", "projections": ((config[width], activation),)}


def _modernbert_head(config: Config) -> dict[str, Any]:
    return {
        "pooling": config.get("classifier_pooling", "cls"),
        "projections": ((config["hidden_size"], config.get("classifier_activation", "gelu")),),
        "projection_norm": True,
    }


_BERT = Family(
    prefix="bert.",
    known=fields.BERT,
    architecture=_bert,
    layer="encoder.layer",
    in_layer={
        "query_key_value": tuple(f"attention.self.{part}" for part in ("query", "key", "value")),
        "attention_output": ("attention.output.dense",),
        "attention_norm": ("attention.output.LayerNorm",),
        "feed_forward_input": ("intermediate.dense",),
        "feed_forward_output": ("output.dense",),
        "feed_forward_norm": ("output.LayerNorm",),
    },
    others={
        "table": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "token_types": "embeddings.token_type_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
    },
    first_position=lambda config: 0,
    head=_dense_on_first_piece("hidden_size", "tanh"),
    in_head={"projection0": "pooler.dense", "classifier": "classifier"},
)
_ROBERTA = dataclasses.replace(
    _BERT,
    prefix="roberta.",
    first_position=lambda config: config.get("pad_token_id", 1) + 1,
    in_head={"projection0": "classifier.dense", "classifier": "classifier.out_proj"},
)
_MPNET = dataclasses.replace(
    _ROBERTA,
    prefix="mpnet.",
    known=fields.MPNET,
    architecture=_mpnet,
    in_layer={
        **_BERT.in_layer,
        "query_key_value": tuple(f"attention.attn.{part}" for part in "qkv"),
        "attention_output": ("attention.attn.o",),
        "attention_norm": ("attention.LayerNorm",),
    },
    others={**_BERT.others, "relative_bias": "encoder.relative_attention_bias"},
    first_position=lambda config: 2,
)
_DISTILBERT = dataclasses.replace(
    _BERT,
    prefix="distilbert.",
    known=fields.DISTILBERT,
    architecture=_distilbert,
    layer="transformer.layer",
    in_layer={
        "query_key_value": tuple(f"attention.{part}_lin" for part in "qkv"),
        "attention_output": ("attention.out_lin",),
        "attention_norm": ("sa_layer_norm",),
        "feed_forward_input": ("ffn.lin1",),
        "feed_forward_output": ("ffn.lin2",),
        "feed_forward_norm": ("output_layer_norm",),
    },
    head=_dense_on_first_piece("dim", "relu"),
    in_head={"projection0": "pre_classifier", "classifier": "classifier"},
)
_MODERNBERT = dataclasses.replace(
    _BERT,
    prefix="model.",
    known=fields.MODERNBERT,
    architecture=_modernbert,
    layer="layers",
    in_layer={
        "query_key_value": ("attn.Wqkv",),
        "attention_output": ("attn.Wo",),
        "attention_norm": ("attn_norm",),
        "feed_forward_input": ("mlp.Wi",),
        "feed_forward_output": ("mlp.Wo",),
        "feed_forward_norm": ("mlp_norm",),
    },
    others={
        "table": "embeddings.tok_embeddings",
        "embedding_norm": "embeddings.norm",
        "final_norm": "final_norm",
    },
    head=_modernbert_head,
    in_head={
        "projection0": "head.dense",
        "projection_norm": "head.norm",
        "classifier": "classifier",
    },
)

# By the `model_type` of `config.json`.
FAMILIES = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    "distilbert": _DISTILBERT,
    "mpnet": _MPNET,
    "modernbert": _MODERNBERT,
}
FAMILY_NAMES = "BERT, RoBERTa, XLM-R, DistilBERT, MPNet or ModernBERT"


def family_of(config: Config) -> Family:
    if (kind := config.get("model_type")) not in FAMILIES:
        raise Unsupported(f"is of the type {kind}")
    FAMILIES[kind].known.checked(config, "config.json")
    return FAMILIES[kind]


def refuse_own_code(name: str, config: Config) -> None:
    """Such a model's type only says what its code began as, in PyTorch too."""
    if "AutoModel" in (config.get("auto_map") or {}):
        raise UserError(
            f"{name} comes with code of its own, which is never run; name a {FAMILY_NAMES} model "
            "whose config.json has no auto_map"
        )
