"""Checkpoints of each family, with random weights and real kinds of tokenizer."""

import collections
import functools
import math

import torch
import transformers as hf
from helpers import questions
from tokenizers import Tokenizer, models, trainers

from depcnn_jax.support.storage import write_json

WINDOW, DIM = 24, 32
_SIZES = {"hidden_size": DIM, "num_hidden_layers": 2, "num_attention_heads": 2}
_BERT = _SIZES | {"intermediate_size": 48, "max_position_embeddings": 200}
_ROBERTA = _BERT | {"type_vocab_size": 1, "layer_norm_eps": 1e-5}
_MODERN = _BERT | {"global_attn_every_n_layers": 2, "local_attention": 8}
_MODERN |= dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
FAMILIES = {
    "bert": (hf.BertTokenizer, hf.BertConfig, _BERT),
    "roberta": (hf.RobertaTokenizer, hf.RobertaConfig, _ROBERTA),
    "xlm-roberta": (hf.XLMRobertaTokenizer, hf.XLMRobertaConfig, _ROBERTA),
    "distilbert": (hf.BertTokenizer, hf.DistilBertConfig, _SIZES | {"hidden_dim": 48}),
    "mpnet": (hf.MPNetTokenizer, hf.MPNetConfig, _BERT),
    "modernbert": (hf.RobertaTokenizer, hf.ModernBertConfig, _MODERN),
    "camembert": (hf.CamembertTokenizer, hf.CamembertConfig, _ROBERTA),
    "gpt2": (hf.GPT2Tokenizer, hf.GPT2Config, _SIZES),
}


@functools.cache
def _tokenizer(kind, texts=()):
    sentences = texts or [" ".join(["", *question.text.words]) for question in questions()]
    if kind is hf.MPNetTokenizer:  # PyTorch's model takes the piece with the id 1 as padding.
        return _tokenizer(hf.RobertaTokenizer)
    blank = kind()
    if isinstance(blank.backend_tokenizer.model, models.BPE):
        return blank.train_new_from_iterator(sentences, 500, show_progress=False)

    # The trainers of WordPiece and Unigram break ties by hash order, which no seed fixes.
    special = sorted(blank.get_vocab(), key=blank.get_vocab().get)
    is_unigram = isinstance(blank.backend_tokenizer.model, models.Unigram)
    counts = _piece_counts(blank.backend_tokenizer, sentences, "" if is_unigram else "##")
    if is_unigram:
        scores = [(piece, math.log(count / counts.total())) for piece, count in counts.items()]
        return kind(vocab=[(piece, 0.0) for piece in special] + scores)
    return kind(vocab={piece: number for number, piece in enumerate([*special, *counts])})


def _piece_counts(backend, sentences, prefix):
    """Counts each letter, and the pieces of plain BPE. Inside a word they have the `prefix`."""
    bpe = Tokenizer(models.BPE())
    bpe.normalizer, bpe.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
    bpe.train_from_iterator(sentences, trainers.BpeTrainer(vocab_size=400, show_progress=False))
    letters = sorted(piece for piece in bpe.get_vocab() if len(piece) == 1)
    counts = collections.Counter([*letters, *(prefix + letter for letter in letters)])
    for encoding in map(bpe.encode, sentences):
        words = encoding.word_ids
        for piece, word, before in zip(encoding.tokens, words, [None, *words], strict=False):
            counts[prefix * (word == before) + piece] += 1
    return counts


def save_tiny(folder, family="bert", window=WINDOW, labels=(), noise=0.1, texts=(), **changes):
    """With `labels`, it is a sequence classifier. Noise leaves no bias at 0, and no scale at 1.

    The tokenizer learns from any `texts`, and else from the quickstart's questions.
    """
    kind, config, sizes = FAMILIES[family]
    tokenizer = _tokenizer(kind, tuple(texts))
    tokenizer.model_max_length = window
    tokenizer.save_pretrained(folder)
    sizes = sizes | {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id} | changes
    builder = hf.AutoModel
    if labels:
        builder = hf.AutoModelForSequenceClassification
        sizes["id2label"] = dict(enumerate(labels))
    torch.manual_seed(0)
    model = builder.from_config(config(**sizes))
    with torch.no_grad():
        for weight in model.parameters():
            weight += noise * torch.randn_like(weight)
    model.save_pretrained(folder)
    return folder


def as_sentence_encoder(folder, pooling, length, *more_modules):
    kinds = ["Transformer", "Pooling", *more_modules]
    modules = [
        {"path": f"{n}_{kind}" if n else "", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(kinds)
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": length})
    (folder / "1_Pooling").mkdir(exist_ok=True)
    write_json(folder / "1_Pooling" / "config.json", pooling)
    return folder
