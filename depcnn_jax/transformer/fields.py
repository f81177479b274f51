"""The fields that a checkpoint's files may have. One that is unknown could change its vectors."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from depcnn_jax.transformer.architecture import Unsupported

Config = Mapping[str, Any]


class Fields(NamedTuple):
    """Those of one kind of file. A null counts as absent.

    Attributes:
        free: The fields that are read, or that change no vector, as patterns between spaces.
        fixed: Those that are computed rightly only with one of some values.
    """

    free: str
    fixed: Mapping[str, tuple[Any, ...]] = {}

    def plus(self, free: str, **fixed: tuple[Any, ...]) -> "Fields":
        return Fields(f"{self.free} {free}", {**self.fixed, **fixed})

    def checked(self, values: Config, file: str) -> Config:
        for key, value in values.items():
            is_free = re.fullmatch("|".join(self.free.split()), key)
            if not (value is None or is_free or value in self.fixed.get(key, ())):
                raise Unsupported(
                    f"has {key}={value!r:.40} in {file}, which is not computed here",
                    "name another model, or if that changes no vector, delete it from a copy",
                )
        return values


_OFF = (False,)
_POOLED = ("sentence_embedding",)
_ANY_MODEL = Fields(
    # What the model is, and how it was loaded or trained.
    r"""model_type architectures auto_map (_name_or|name_or)_path _commit_hash \w+_version
    _?attn_implementation\w* (torch_)?dtype torchscript use_bfloat16 tf_legacy_loss use_cache
    gradient_checkpointing chunk_size_feed_forward initializer_\w+ \w*dropout\w* tie_\w+
    output_(past|attentions|hidden_states|scores) return_dict\w* vocab_size \w+_token_ids?
    tokenizer_class max_position_embeddings """
    # Its labels, and what sentence-transformers does with a cross-encoder's logit.
    r"""id2label label2id _?num_labels problem_type finetuning_task task_specific_params
    sbert_ce_default_activation_function sentence_transformers """
    # Options for generating text, which some versions of `transformers` wrote for every model.
    r"""(min|max)_length do_sample early_stopping num_(beams|beam_groups|return_sequences)
    temperature top_[kp] typical_p \w+_penalty \w*no_repeat_ngram_size bad_words_ids
    remove_invalid_values""",
    {"is_decoder": _OFF, "is_encoder_decoder": _OFF, "add_cross_attention": _OFF}
    | {"pruned_heads": ({},)},
)
_SIZES = "hidden_size num_hidden_layers num_attention_heads intermediate_size layer_norm_eps"

# config.json, by family. Google's first BERT models have the fields of a pooler that they lack.
BERT = _ANY_MODEL.plus(
    rf"{_SIZES} hidden_act type_vocab_size embedding_size pooler_(fc|num|size|type)\w*",
    position_embedding_type=("absolute",),
    directionality=("bidi",),
)
MPNET = BERT.plus("", relative_attention_num_buckets=(32,))  # PyTorch's model ignores any other.
DISTILBERT = _ANY_MODEL.plus(
    "dim n_layers n_heads hidden_dim activation sinusoidal_pos_embds hidden_act"
)
MODERNBERT = _ANY_MODEL.plus(
    rf"""{_SIZES} hidden_activation norm_eps (attention|mlp|norm|classifier|decoder)_bias
    layer_types global_attn_every_n_layers local_attention rope_parameters
    (global|local)_rope_theta classifier_(pooling|activation) position_embedding_type sparse_pred\w+
    deterministic_flash_attn reference_compile repad_logits_with_grad""",
    is_causal=_OFF,
    causal_mask=_OFF,
)
ROTARY = Fields("rope_theta", {"rope_type": ("default",)})

# tokenizer_config.json. Most of it repeats tokenizer.json, or says how to pad and to decode.
TOKENIZER = Fields(
    r"""tokenizer_class backend \w+_token \w*special_tokens\w* added_tokens_decoder \w+_file
    name_or_path is_local local_files_only use_fast from_slow legacy init_inputs processor_class
    model_input_names model_max_length max_len(gth)? stride pad\w+ truncation\w* errors
    clean_up_tokenization_spaces trim_offsets add_prefix_space do_lower_case strip_accents
    tokenize_chinese_chars""",
    {"do_basic_tokenize": (True,), "never_split": ([],), "sp_model_kwargs": ({},)},
)

# The files of sentence-transformers. First config_sentence_transformers.json, and then by module.
SENTENCE_MODEL = Fields(
    "__version__ prompts default_prompt_name similarity_fn_name activation_fn",
    {"model_type": ("SentenceTransformer", "CrossEncoder")},
)
MODULE = Fields("idx name path type", {"kwargs": ([],)})
TRANSFORMER = Fields(
    "max_seq_length do_lower_case unpad_inputs",
    {
        "transformer_task": ("feature-extraction", "sequence-classification"),
        "module_output_name": ("token_embeddings", "scores"),
        "modality_config": tuple(
            {"text": {"method": "forward", "method_output_name": output}}
            for output in ("last_hidden_state", "logits")
        ),
    }
    | dict.fromkeys(["model_args", "tokenizer_args", "config_args"], ({},)),
)
POOLING = Fields(r"(word_)?embedding_dimension pooling_mode\w* include_prompt")
DENSE = Fields(
    "in_features out_features activation_function",
    {"bias": (True,), "use_residual": _OFF}
    | {"module_input_name": _POOLED, "module_output_name": _POOLED},
)
