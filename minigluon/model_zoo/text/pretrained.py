"""BERT and DistilBERT by name, with the sizes and weights that Transformers has saved."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from minigluon.core.files import PathLike
from minigluon.formats.validation import reading
from minigluon.graph.source import warn
from minigluon.model_zoo import foreign, hub
from minigluon.model_zoo.text.bert import BERTClassifier, BERTEncoder
from minigluon.nn.parameter import Devices
from minigluon.ops.checks import expect_at_least

__all__ = ["bert_base", "distilbert_base"]


@dataclass(frozen=True)
class _Family:
    name: str  # its `model_type`, with which the names of the encoder's weights may start
    repository: str
    defaults: Mapping[str, int]  # where it differs from those of `BERTEncoder`
    activation: str  # of the pooler
    sizes: Mapping[str, str]  # the key in config.json for each option of `BERTEncoder`
    layers: str  # how the names of a layer's weights start, before its number
    layer: foreign.Naming
    pooler: str

    def naming(self, prefix: str) -> foreign.Naming:
        naming = {rf"encoder\.{ours}": f"{prefix}embeddings.{x}" for ours, x in _EMBEDDINGS.items()}
        for ours, theirs in self.layer.items():
            stacked = (rf"{prefix}{self.layers}.\1.{part}" for part in theirs.split())
            naming[rf"encoder\.layers\.(\d+)\.{ours}"] = " ".join(stacked)
        return naming | {"pooler": self.pooler.format(prefix), "output": "classifier"}


_EMBEDDINGS = {
    "words": "word_embeddings",
    "positions": "position_embeddings",
    "token_types": "token_type_embeddings",
    "norm": "LayerNorm",
}
_BERT = _Family(
    "bert",
    "google-bert/bert-base-uncased",
    defaults={},
    activation="tanh",
    sizes={
        "vocab_size": "vocab_size",
        "units": "hidden_size",
        "hidden_size": "intermediate_size",
        "num_layers": "num_hidden_layers",
        "num_heads": "num_attention_heads",
        "max_length": "max_position_embeddings",
        "num_token_types": "type_vocab_size",
    },
    layers="encoder.layer",
    layer={
        "attention.qkv": "attention.self.query attention.self.key attention.self.value",
        "attention.output": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "expand": "intermediate.dense",
        "contract": "output.dense",
        "output_norm": "output.LayerNorm",
    },
    pooler="{}pooler.dense",
)
_DISTILBERT = _Family(
    "distilbert",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    defaults={"num_layers": 6, "num_token_types": 0},
    activation="relu",
    sizes={
        "vocab_size": "vocab_size",
        "units": "dim",
        "hidden_size": "hidden_dim",
        "num_layers": "n_layers",
        "num_heads": "n_heads",
        "max_length": "max_position_embeddings",
    },
    layers="transformer.layer",
    layer={
        "attention.qkv": "attention.q_lin attention.k_lin attention.v_lin",
        "attention.output": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "expand": "ffn.lin1",
        "contract": "ffn.lin2",
        "output_norm": "output_layer_norm",
    },
    pooler="pre_classifier",
)
# Settings that no weight's shape gives away, and for which `BERTEncoder` has one value.
_FIXED = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "layer_norm_eps": 1e-12,
    "position_embedding_type": "absolute",
    "is_decoder": False,
}


def _read_config(
    source: PathLike, root: PathLike | None, family: _Family
) -> tuple[dict[str, Any], bool]:
    """The encoder's sizes, and whether the file's head classifies whole sequences."""
    path, config = hub.read_config(source, root, {"model_type": family.name, **_FIXED})
    with reading(path):
        sizes = {option: config.get(key) for option, key in family.sizes.items()}
        for option, size in sizes.items():
            expect_at_least(family.sizes[option], size, 1)
        return sizes, "ForSequenceClassification" in str(config.get("architectures"))


def _build(
    family: _Family,
    pretrained: bool | PathLike,
    device: Devices,
    root: PathLike | None,
    classes: int | None,
    options: dict[str, Any],
) -> BERTClassifier:
    def make(sizes: Mapping[str, int], usual_classes: int) -> BERTClassifier:
        encoder = BERTEncoder(**{**family.defaults, **sizes, **options})
        count = usual_classes if classes is None else classes
        return BERTClassifier(encoder, count, family.activation, options.get("dropout", 0.1))

    if not pretrained:
        return make({}, 2)
    source = pretrained if isinstance(pretrained, str | os.PathLike) else family.repository
    sizes, classifies = _read_config(source, root, family)
    hub.check_options(source, sizes, options)
    weights = foreign.Weights.of(hub.weight_files(source, root))
    naming = family.naming(weights.prefix(f"{family.name}."))
    saved_classes = len(weights.arrays.get("classifier.bias", ())) if classifies else 0
    net = make(sizes, saved_classes or 2)
    new: tuple[str, ...] = () if f"{naming['pooler']}.weight" in weights.arrays else ("pooler",)
    if not saved_classes or classes not in (None, saved_classes):
        new += ("output",)
    weights.load_into(net, naming, device, skip=new)
    for name in new:
        getattr(net, name).initialize(device=device)
    if new:
        warn(
            f"{source} has no fitting weights for `{'` and `'.join(new)}`, which got random ones: "
            "fine-tune the model, or use only its `encoder`"
        )
    return net


def bert_base(
    pretrained: bool | PathLike = False,
    device: Devices = None,
    root: PathLike | None = None,
    classes: int | None = None,
    **options: Any,
) -> BERTClassifier:
    """BERT with 12 layers, and a classifier on top. The `options` are those of `BERTEncoder`.

    Args:
        pretrained: True for google-bert/bert-base-uncased; or another repository, or a folder,
            with a `model.safetensors` and a `config.json`, which gives the sizes. Without it,
            `device` and `root` have no effect: call `initialize`.
        root: Where downloads are kept, in place of Hugging Face's cache.
        classes: By default those of the pretrained classifier, or else 2.
    """
    return _build(_BERT, pretrained, device, root, classes, options)


def distilbert_base(
    pretrained: bool | PathLike = False,
    device: Devices = None,
    root: PathLike | None = None,
    classes: int | None = None,
    **options: Any,
) -> BERTClassifier:
    """As `bert_base`, with 6 layers and no token types.

    `pretrained=True` gives the classifier trained on SST-2: class 0 is negative, 1 positive.
    """
    return _build(_DISTILBERT, pretrained, device, root, classes, options)
