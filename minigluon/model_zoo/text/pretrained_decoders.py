"""GPT-2 and Llama by name, with the sizes and weights that Transformers has saved."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as onp

from minigluon import nn
from minigluon.core.errors import FormatError
from minigluon.core.files import PathLike
from minigluon.core.types import Data
from minigluon.formats.validation import reading
from minigluon.model_zoo import foreign, hub
from minigluon.model_zoo.text.language_model import GPT2, Llama
from minigluon.nn.parameter import Devices

__all__ = ["gpt2", "llama"]


def _naming(top: foreign.Naming, layers: str, layer: foreign.Naming, prefix: str) -> foreign.Naming:
    naming = {ours: prefix + theirs for ours, theirs in top.items()}
    for ours, theirs in layer.items():
        naming[rf"layers\.(\d+)\.{ours}\b"] = rf"{prefix}{layers}.\1.{theirs}"
    return naming | {"output": "lm_head"}


def gpt2(
    pretrained: bool | PathLike = False,
    device: Devices = None,
    root: PathLike | None = None,
    **options: Any,
) -> GPT2:
    """GPT-2. The `options` are those of `GPT2`.

    Args:
        pretrained: True for openai-community/gpt2; or another repository, such as
            distilbert/distilgpt2, or a folder. Its `config.json` gives the sizes. Without it,
            `device` and `root` have no effect: call `initialize`.
        root: Where downloads are kept, in place of Hugging Face's cache.
    """
    if not pretrained:
        return GPT2(**options)
    source = pretrained if isinstance(pretrained, str | os.PathLike) else "openai-community/gpt2"
    fixed = {
        "model_type": "gpt2",
        "activation_function": "gelu_new",
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
    }
    path, config = hub.read_config(source, root, fixed)
    with reading(path):
        saved = {
            "vocab_size": config["vocab_size"],
            "units": config["n_embd"],
            "hidden_size": config.get("n_inner") or 4 * config["n_embd"],
            "num_layers": config["n_layer"],
            "num_heads": config["n_head"],
            "max_length": config["n_positions"],
            "epsilon": config.get("layer_norm_epsilon", 1e-5),
            "tied": config.get("tie_word_embeddings", True),
        }
    hub.check_options(source, saved, options)
    net = GPT2(**{"eos_token": config.get("eos_token_id"), **saved, **options})
    weights = foreign.Weights.of(hub.weight_files(source, root))
    weights.transpose(r"\.c_(attn|proj|fc)\.weight$")
    layer = {
        r"attention\.(?:query|key|value)": "attn.c_attn",
        r"attention\.output": "attn.c_proj",
        "attention_norm": "ln_1",
        r"feed_forward\.expand": "mlp.c_fc",
        r"feed_forward\.contract": "mlp.c_proj",
        "feed_forward_norm": "ln_2",
    }
    top = {"words": "wte", "positions": "wpe", "norm": "ln_f"}
    naming = _naming(top, "h", layer, weights.prefix("transformer."))
    weights.load_into(net, naming, device, unused=[r"\.attn\.(masked_)?bias$"])  # causal masks
    return net


class _Llama3Rotary(nn.RotaryEmbedding):
    """Llama 3's longer context: slow pairs turn `factor` times more slowly, fast ones as ever."""

    def __init__(self, size: int, base: float, rope: Mapping[str, Any]) -> None:
        super().__init__(size, base)
        self._factor, self._context = rope["factor"], rope["original_max_position_embeddings"]
        self._turns = rope["low_freq_factor"], rope["high_freq_factor"]

    def frequencies(self) -> Data:
        plain = super().frequencies()
        turns = self._context * plain / (2 * math.pi)
        return onp.asarray(plain * onp.interp(turns, self._turns, (1 / self._factor, 1)))


def _rotary(config: Mapping[str, Any], size: int) -> nn.RotaryEmbedding:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base = rope.get("rope_theta", config.get("rope_theta", 10000.0))
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind not in ("default", "llama3") or rope.get("partial_rotary_factor", 1) != 1:
        raise FormatError(f"its rotary embedding is {rope}; expected the type default or llama3")
    return nn.RotaryEmbedding(size, base) if kind == "default" else _Llama3Rotary(size, base, rope)


def llama(
    pretrained: bool | PathLike = False,
    device: Devices = None,
    root: PathLike | None = None,
    **options: Any,
) -> Llama:
    """A model with Llama's architecture. The `options` are those of `Llama`; see `gpt2`.

    `pretrained=True` gives HuggingFaceTB/SmolLM2-135M-Instruct.
    """
    if not pretrained:
        return Llama(**options)
    is_named = isinstance(pretrained, str | os.PathLike)
    source: Any = pretrained if is_named else "HuggingFaceTB/SmolLM2-135M-Instruct"
    fixed = {
        "model_type": "llama",
        "hidden_act": "silu",
        **dict.fromkeys(("attention_bias", "mlp_bias", "rope_interleaved"), False),
    }
    path, config = hub.read_config(source, root, fixed)
    with reading(path):
        units, heads = config["hidden_size"], config["num_attention_heads"]
        saved = {
            "vocab_size": config["vocab_size"],
            "units": units,
            "hidden_size": config["intermediate_size"],
            "num_layers": config["num_hidden_layers"],
            "num_heads": heads,
            "num_kv_heads": config.get("num_key_value_heads") or heads,
            "head_size": config.get("head_dim") or units // heads,
            "epsilon": config.get("rms_norm_eps", 1e-6),
            "tied": config.get("tie_word_embeddings", False),
        }
        defaults = {
            "max_length": config["max_position_embeddings"],
            "rotary": _rotary(config, saved["head_size"]),
            "eos_token": config.get("eos_token_id"),
        }
    hub.check_options(source, saved, options)
    net = Llama(**defaults | saved | options)
    weights = foreign.Weights.of(hub.weight_files(source, root))
    layer = {
        r"attention\.([qkvo])[a-z]+": r"self_attn.\2_proj",
        "attention_norm": "input_layernorm",
        r"feed_forward\.gate": "mlp.gate_proj",
        r"feed_forward\.expand": "mlp.up_proj",
        r"feed_forward\.contract": "mlp.down_proj",
        "feed_forward_norm": "post_attention_layernorm",
    }
    top = {"words": "embed_tokens", "norm": "norm"}
    naming = _naming(top, "layers", layer, weights.prefix("model."))
    weights.load_into(net, naming, device, unused=[r"\.inv_freq$"])
    return net
