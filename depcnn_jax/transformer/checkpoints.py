"""Reads a Hugging Face checkpoint, with any sentence encoder's own length, pooling and prompt."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Float
from safetensors.numpy import load_file
from tokenizers import BertWordPieceTokenizer, Tokenizer, normalizers

from depcnn_jax.settings import AUTO_PROMPT, PROMPT_BY_NAME
from depcnn_jax.transformer import fields, hub
from depcnn_jax.transformer.architecture import Architecture, Unsupported
from depcnn_jax.transformer.families import Family, family_of, refuse_own_code
from depcnn_jax.transformer.fields import Config, Fields
from depcnn_jax.transformer.modules import parameter_shapes
from depcnn_jax.trees.errors import UserError

_WEIGHTS, _PICKLE = "model.safetensors", "pytorch_model.bin"
_SENTENCE_MODEL = "config_sentence_transformers.json"
# Scores and cosines do not depend on a last Normalize, so it is left out.
_KNOWN_MODULES = "Transformer( Pooling( Dense)*( Normalize)?)?"
_WORD_PIECES = "((Distil)?BertTokenizer(Fast)?)?"  # Tokenizers' classes. BERT's may be unnamed.
_IN_THE_CARD = r'[Ee]ach input text should start with "([^"\n]+)"'  # As E5 models have it.
_USUAL_WINDOW = 512
_LARGEST_WINDOW = 2048  # Attention's memory grows with the square of a window.
_LEAST_WINDOW = 8
_POOLING_KEYS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
_POOLING_KEYS["weightedmean_tokens"] = "weightedmean"
_NORMALIZER_KEYS = {"do_lower_case": "lowercase", "strip_accents": "strip_accents"}
_NORMALIZER_KEYS["tokenize_chinese_chars"] = "handle_chinese_chars"

Weights = dict[str, Float[np.ndarray, "..."]]


class Description(NamedTuple):
    """All that a checkpoint says of itself, apart from its weights.

    Attributes:
        prompt: What the model was trained to see before a text.
        dense_folders: Where a sentence encoder keeps the dense layers that follow its pooling.
    """

    architecture: Architecture
    tokenizer: Tokenizer
    prompt: str
    dense_folders: Sequence[str]


def describe(name: str, prompt: str = AUTO_PROMPT) -> Description:
    """Reads the small files, so that an `Unsupported` model is known before its weights come.

    Args:
        name: The model's name on the hub, or its folder.
        prompt: The value of `transformer.prompt`.
    """
    config = hub.read(name, "config.json")
    refuse_own_code(name, config)
    family = family_of(config)
    architecture, modules = family.architecture(config), _module_folders(name)
    default = (
        _default_prompt(_read(name, _SENTENCE_MODEL, fields.SENTENCE_MODEL)) if modules else ""
    )
    if prompt == PROMPT_BY_NAME:
        prompt = default or prompt_by_name(name)
    prompt = own_prompt(name) if prompt == AUTO_PROMPT else prompt

    kinds = config.get("architectures") or ()
    if modules[1:]:
        architecture = _with_modules(architecture, name, modules[1:], prompt)
    elif any(kind.endswith("ForSequenceClassification") for kind in kinds):
        names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        labels = tuple(str(names[str(number)]) for number in range(len(names)))
        architecture = dataclasses.replace(architecture, labels=labels, **family.head(config))

    options = _read(name, "tokenizer_config.json", fields.TOKENIZER)
    options = {"tokenizer_class": config.get("tokenizer_class"), **options}
    own = _read(name, "sentence_bert_config.json", fields.TRANSFORMER) if modules else {}
    usual = _LARGEST_WINDOW if modules else _USUAL_WINDOW
    window = min(
        own.get("max_seq_length") or min(options.get("model_max_length") or usual, usual),
        architecture.window - family.first_position(config),
        _LARGEST_WINDOW,
    )
    if window < _LEAST_WINDOW:
        raise Unsupported(f"reads only {window} pieces at once")
    architecture = dataclasses.replace(architecture, window=int(window))
    tokenizer = _tokenizer(name, options, own.get("do_lower_case", False))
    return Description(architecture, tokenizer, prompt, modules[2:])


def own_prompt(name: str) -> str:
    """Returns what the model's files say that it reads before a text, or else before a query."""
    if not hub.has(name, "modules.json"):
        return ""
    options = hub.read(name, _SENTENCE_MODEL)
    if prompt := _default_prompt(options) or (options.get("prompts") or {}).get("query"):
        return prompt
    card = hub.fetch(name, "README.md").read_bytes() if hub.has(name, "README.md") else b""
    stated = re.search(_IN_THE_CARD, card.decode(errors="replace"))
    return stated[1] if stated else ""


def prompt_by_name(name: str) -> str:
    """Returns the prompt that the runs of earlier releases began with, and so must go on with."""
    return "query: " if re.search(r"(^|[-_:])e5[-_]", Path(name).name.lower()) else ""


def read_weights(name: str, description: Description) -> Weights:
    """Returns the `table`, any `classifier`, and the parameters of `Transformer` by their paths."""
    config, architecture = hub.read(name, "config.json"), description.architecture
    family = family_of(config)
    stored = {_usual_name(key, family): array for key, array in _stored_weights(name).items()}
    in_head = dict(family.in_head) if architecture.labels else {}
    for number, path in enumerate(description.dense_folders):
        in_head[f"projection{number}"] = f"{path}.linear"
        stored |= {f"{path}.{k}": v for k, v in _stored_weights(name, f"{path}/").items()}

    def weight(key: str) -> np.ndarray:
        if key not in stored:
            raise missing_weights(name, key)
        return stored[key]

    shapes = traverse_util.flatten_dict(parameter_shapes(architecture))
    if architecture.labels:
        outputs = len(architecture.labels)
        shapes["classifier", "kernel"] = jax.ShapeDtypeStruct(
            (architecture.pooled_dim, outputs), "f4"
        )
        shapes["classifier", "bias"] = jax.ShapeDtypeStruct((outputs,), "f4")
    weights = {"table": weight(f"{family.others['table']}.weight").astype(np.float32)}
    for path, wanted in shapes.items():
        names = _stored_modules(path, family, in_head)
        kind = "bias" if path[-1] == "bias" else "weight"
        array = np.concatenate([weight(f"{module}.{kind}") for module in names])
        if path == ("positions",):
            array = array[family.first_position(config) :][: architecture.window]
        array = array.T if path[-1] == "kernel" else array
        if array.shape != wanted.shape:
            raise ValueError(f"{names[0]} has the shape {array.shape}, and not {wanted.shape}")
        weights["/".join(path)] = np.ascontiguousarray(array, np.float32)
    if _largest_id(description.tokenizer) >= len(weights["table"]):
        raise ValueError("its tokenizer has more pieces than its table has vectors")
    return weights


def missing_weights(name: str, first: str) -> UserError:
    return UserError(
        f"{name} lacks weights that its config.json calls for, such as {first}; copy the whole "
        "model again, or name another"
    )


def _module_folders(name: str) -> list[str]:
    """Returns the folders of a sentence encoder's transformer, pooling and dense layers."""
    modules = [fields.MODULE.checked(m, "modules.json") for m in hub.read(name, "modules.json")]
    kinds = [re.sub(r"^sentence_transformers\.(\w+\.)*", "", module["type"]) for module in modules]
    if modules and not re.fullmatch(_KNOWN_MODULES, " ".join(kinds)):
        raise Unsupported(f"has the modules {', '.join(kinds)}")
    if modules and modules[0]["path"] not in ("", "."):
        raise Unsupported(f"keeps its transformer in {modules[0]['path']}", "name that folder")
    return [m["path"] for m, kind in zip(modules, kinds, strict=True) if kind != "Normalize"]


def _with_modules(
    architecture: Architecture, name: str, folders: Sequence[str], prompt: str
) -> Architecture:
    """Adds a sentence encoder's pooling, and its dense layers."""
    pooling, *layers = (
        _read(name, f"{folder}/config.json", fields.DENSE if place else fields.POOLING, True)
        for place, folder in enumerate(folders)
    )
    if prompt and not pooling.get("include_prompt", True):
        raise Unsupported(
            "leaves its prompt out of its pooling", "set transformer.prompt to '', or name another"
        )
    activations = (re.sub(r"^torch\.nn\.(\w+\.)*", "", d["activation_function"]) for d in layers)
    projections = zip((d["out_features"] for d in layers), map(str.lower, activations), strict=True)
    return dataclasses.replace(
        architecture, pooling=_pooling(pooling), projections=tuple(projections)
    )


def _default_prompt(options: Config) -> str:
    return (options.get("prompts") or {}).get(options.get("default_prompt_name")) or ""


def _stored_weights(name: str, folder: str = "") -> Weights:
    """Reads the files that `transformers` would, and no other that lies beside them."""
    files = [folder + _WEIGHTS]
    if not hub.has(name, files[0]):
        if index := hub.read(name, f"{files[0]}.index.json"):
            files = [folder + shard for shard in sorted(set(index["weight_map"].values()))]
        elif any(hub.has(name, folder + _PICKLE + end) for end in ("", ".index.json")):
            library = "sentence-transformers" if hub.has(name, "modules.json") else "transformers"
            raise Unsupported(
                f"has its weights only as a pickle, {folder}{_PICKLE}",
                f"load it and its tokenizer with {library}, call save_pretrained(FOLDER), which "
                f"writes {_WEIGHTS}, and name that folder",
            )
    return {k: v for file in files for k, v in load_file(hub.fetch(name, file)).items()}


def _largest_id(tokenizer: Tokenizer) -> int:
    """No text gives a special piece, and CamemBERT's tokenizer has one that its table lacks."""
    special = {id for id, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    return max(*set(tokenizer.get_vocab().values()) - special, *tokenizer.encode("a", "a").ids)


def _stored_modules(path: tuple[str, ...], family: Family, in_head: dict[str, str]) -> list[str]:
    if depth := re.fullmatch(r"layer(\d+)", path[0]):
        return [f"{family.layer}.{depth[1]}.{name}" for name in family.in_layer[path[1]]]
    return [{**family.others, **in_head}[path[1] if path[0] == "pooler" else path[0]]]


def _usual_name(name: str, family: Family) -> str:
    """The first BERT checkpoints have TensorFlow's names for a norm's weights."""
    return name.removeprefix(family.prefix).replace(".gamma", ".weight").replace(".beta", ".bias")


def _pooling(options: Config) -> str:
    """Reads `pooling_mode`, or the switch for each mode that earlier checkpoints have."""
    switches = [
        key.removeprefix("pooling_mode_") for key, is_on in options.items() if is_on is True
    ]
    modes = options.get("pooling_mode") or [
        _POOLING_KEYS.get(key, key) for key in switches if f"pooling_mode_{key}" in options
    ]
    return modes if isinstance(modes, str) else "+".join(modes)


def _tokenizer(name: str, options: Config, lowercase: bool) -> Tokenizer:
    is_berts = re.fullmatch(_WORD_PIECES, options["tokenizer_class"] or "")
    if hub.has(name, "tokenizer.json"):
        tokenizer = Tokenizer.from_file(str(hub.fetch(name, "tokenizer.json")))
    elif is_berts and hub.has(name, "vocab.txt"):
        word_pieces = BertWordPieceTokenizer(str(hub.fetch(name, "vocab.txt")))
        tokenizer = Tokenizer.from_str(word_pieces.to_str())
    else:
        raise Unsupported("has no tokenizer.json")
    # Where the two files disagree, `transformers` goes by tokenizer_config.json.
    if is_berts and isinstance(tokenizer.normalizer, normalizers.BertNormalizer):
        for key, switch in _NORMALIZER_KEYS.items():
            if key in options:
                setattr(tokenizer.normalizer, switch, options[key])
    if lowercase:
        steps = [normalizers.Lowercase(), tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([step for step in steps if step])
    return tokenizer


def _read(name: str, file: str, known: Fields, required: bool = False) -> Config:
    return known.checked(hub.read(name, file, required), file)
