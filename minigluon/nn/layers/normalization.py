"""Normalization layers."""

from __future__ import annotations

from typing import Any

from minigluon import npx
from minigluon.core.array import ndarray
from minigluon.core.types import as_dtype
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.layers.weights import deferred, settle_shapes
from minigluon.ops.normalization import batch_norm, statistics_dtype

__all__ = ["BatchNorm"]


class BatchNorm(HybridBlock):
    """y = (x - mean) / √(var + epsilon) × gamma + beta, for each channel along `axis`.

    Training uses the batch's mean and variance, and updates the running ones by
    running ← momentum × running + (1 - momentum) × batch. Prediction, and training with
    `use_global_stats`, use the running ones. `scale` and `center` make gamma and beta trainable.
    """

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
    ) -> None:
        super().__init__()
        self._kwargs: dict[str, Any] = {
            "axis": axis,
            "eps": epsilon,
            "momentum": momentum,
            "fix_gamma": not scale,
            "use_global_stats": use_global_stats,
        }
        self.gamma = deferred("gamma", in_channels, gamma_initializer, differentiable=scale)
        self.beta = deferred("beta", in_channels, beta_initializer, differentiable=center)
        self.running_mean = deferred(
            "running_mean", in_channels, running_mean_initializer, differentiable=False
        )
        self.running_var = deferred(
            "running_var", in_channels, running_variance_initializer, differentiable=False
        )

    def infer_shape(self, x: ndarray, *args: Any) -> None:
        params = self.gamma, self.beta, self.running_mean, self.running_var
        settle_shapes(batch_norm, x, params, self._kwargs)

    def forward(self, x: ndarray) -> ndarray:
        mean, var = self.running_mean.data(), self.running_var.data()
        return npx.batch_norm(x, self.gamma.data(), self.beta.data(), mean, var, **self._kwargs)

    def cast(self, dtype: Any) -> None:
        """Its parameters stay float32 when the data becomes float16."""
        super().cast(statistics_dtype(as_dtype(dtype)))

    def _describe(self) -> str:
        options = {**self._kwargs, "in_channels": (self.gamma.shape or ())[0]}
        return ", ".join(f"{name}={value}" for name, value in options.items())
