"""The vision transformer (Dosovitskiy and others, 2020)."""

from __future__ import annotations

import os
from typing import Any

from minigluon import nn, np, npx
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.files import PathLike
from minigluon.formats.validation import reading
from minigluon.graph.source import warn
from minigluon.model_zoo import foreign, hub
from minigluon.model_zoo.vision.catalogue import listed
from minigluon.model_zoo.vision.parts import Classifier
from minigluon.nn.initializer import Normal
from minigluon.nn.parameter import Devices

__all__ = ["PatchEmbedding", "VisionTransformer", "vit_base"]


class PatchEmbedding(nn.HybridBlock):
    """Images as sequences: a class token, then a vector for each patch, plus its position's.

    For images that are not `image_size` wide and high, the positions' vectors are interpolated.
    """

    def __init__(self, units: int, patch_size: int, image_size: int, in_channels: int = 3) -> None:
        super().__init__()
        if not 0 < patch_size <= image_size:
            raise ArgumentError(f"patch_size is {patch_size}; expected 1 to {image_size}")
        self._side, self._units = image_size // patch_size, units
        self.projection = nn.Conv2D(units, patch_size, patch_size, in_channels=in_channels)
        self.token = nn.Parameter("token", shape=(1, 1, units), init=Normal(0.02))
        shape = (1, 1 + self._side**2, units)
        self.positions = nn.Parameter("positions", shape=shape, init=Normal(0.02))

    def forward(self, x: ndarray) -> ndarray:
        patches, positions = self.projection(x), self.positions.data()
        grid = positions[:, 1:].reshape(1, self._side, self._side, -1).transpose(0, 3, 1, 2)
        patches = patches + npx.interpolate(grid, patches.shape[2:], mode="bicubic")
        token = np.broadcast_to(self.token.data() + positions[:, :1], (x.shape[0], 1, self._units))
        return np.concatenate([token, npx.reshape(patches.transpose(0, 2, 3, 1), (-2, -5, -2))], 1)


class _ClassToken(nn.HybridBlock):
    def forward(self, x: ndarray) -> ndarray:
        return x[:, 0]


class VisionTransformer(Classifier):
    """A transformer on an image's patches. The default sizes are those of ViT-B/16.

    `features` gives the class token's vector, and `features[:-1]` those of all tokens.
    """

    def __init__(
        self,
        units: int = 768,
        hidden_size: int = 3072,
        num_layers: int = 12,
        num_heads: int = 12,
        patch_size: int = 16,
        image_size: int = 224,
        in_channels: int = 3,
        classes: int = 1000,
        dropout: float = 0.0,
        epsilon: float = 1e-12,
    ) -> None:
        sizes = units, hidden_size, num_heads
        layers = (
            nn.TransformerEncoderLayer(*sizes, dropout, "gelu", norm_first=True, epsilon=epsilon)
            for _ in range(num_layers)
        )
        features: list[nn.Block] = [
            PatchEmbedding(units, patch_size, image_size, in_channels),
            nn.Dropout(dropout),
            nn.HybridSequential(*layers),
            nn.LayerNorm(epsilon=epsilon, in_channels=units),
            _ClassToken(),
        ]
        super().__init__(features, nn.Dense(classes, in_units=units))


_SIZES = {
    "units": "hidden_size",
    "hidden_size": "intermediate_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "patch_size": "patch_size",
    "image_size": "image_size",
    "in_channels": "num_channels",
    "epsilon": "layer_norm_eps",
}
_LAYER = {
    r"attention\.(query|key|value)": r"attention.attention.\2",
    r"attention\.output": "attention.output.dense",
    "attention_norm": "layernorm_before",
    r"feed_forward\.expand": "intermediate.dense",
    r"feed_forward\.contract": "output.dense",
    "feed_forward_norm": "layernorm_after",
}
_NAMING = {
    r"features\.0\.projection": "embeddings.patch_embeddings.projection",
    r"features\.0\.token": "embeddings.cls_token",
    r"features\.0\.positions": "embeddings.position_embeddings",
    **{rf"features\.2\.(\d+)\.{a}": rf"encoder.layer.\1.{b}" for a, b in _LAYER.items()},
    r"features\.3": "layernorm",
}


def _vit(
    pretrained: bool | PathLike = False,
    device: Devices = None,
    root: PathLike | None = None,
    *,
    ctx: Devices = None,
    **options: Any,
) -> VisionTransformer:
    if not pretrained:
        return VisionTransformer(**options)
    is_named = isinstance(pretrained, str | os.PathLike)
    source: Any = pretrained if is_named else "google/vit-base-patch16-224"
    fixed = {"model_type": "vit", "hidden_act": "gelu", "qkv_bias": True}
    path, config = hub.read_config(source, root, fixed)
    with reading(path):
        saved = {option: config[key] for option, key in _SIZES.items()}
    hub.check_options(source, saved, options)
    weights = foreign.Weights.of(hub.weight_files(source, root))
    classes = len(weights.arrays.get("classifier.bias", ()))
    net = VisionTransformer(**{"classes": classes or 1000, **saved, **options})
    prefix = weights.prefix("vit.")
    naming = {ours: prefix + theirs for ours, theirs in _NAMING.items()} | {"output": "classifier"}
    new = () if classes and options.get("classes", classes) == classes else ("output",)
    weights.load_into(net, naming, device or ctx, skip=new, unused=["pooler", "classifier"])
    if new:
        net.output.initialize(device=device or ctx)
        warn(
            f"{source} has no fitting weights for `output`, which got random ones: fine-tune the "
            "model, or use only its `features`"
        )
    return net


vit_base = listed("vit_base", _vit)
