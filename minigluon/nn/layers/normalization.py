"""Normalization layers."""

from __future__ import annotations

from typing import Any, ClassVar

from minigluon import npx
from minigluon.core.array import ndarray
from minigluon.core.errors import UnsupportedError
from minigluon.core.op import AnyOp
from minigluon.core.state import state
from minigluon.core.types import BFLOAT16, as_dtype, precision_name
from minigluon.graph.tracer import Trace
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.parameter import Parameter, deferred, settle_shapes
from minigluon.ops.checks import expect_at_least
from minigluon.ops.normalization import batch_norm, statistics_dtype
from minigluon.ops.shape import move_axis
from minigluon.ops.standardization import group_norm, layer_norm, rms_norm
from minigluon.train.distributed.batch_norm import joint_batch_norm
from minigluon.train.distributed.job import rank_and_size

__all__ = [
    "BatchNorm",
    "BatchNormReLU",
    "GroupNorm",
    "InstanceNorm",
    "LayerNorm",
    "RMSNorm",
    "SyncBatchNorm",
]


class _Norm(HybridBlock):
    """A layer with a gamma and a beta for each channel. `options` are its operator's."""

    _op: ClassVar[AnyOp]

    def __init__(
        self,
        center: bool,
        scale: bool,
        beta_initializer: Any,
        gamma_initializer: Any,
        in_channels: int,
        **options: Any,
    ) -> None:
        super().__init__()
        self._kwargs = options
        self.gamma = deferred("gamma", in_channels, gamma_initializer, differentiable=scale)
        self.beta = deferred("beta", in_channels, beta_initializer, differentiable=center)

    def _vectors(self) -> list[Parameter]:
        return [self.gamma, self.beta]

    def infer_shape(self, x: ndarray, *args: Any) -> None:
        settle_shapes(self._op, x, self._vectors(), self._kwargs)

    def forward(self, x: ndarray) -> ndarray:
        result: ndarray = self._op(x, *(param.data() for param in self._vectors()), **self._kwargs)
        return result

    def _describe(self) -> str:
        options = {**self._kwargs, "in_channels": (self.gamma.shape or ())[0]}
        return ", ".join(f"{name}={value}" for name, value in options.items())


class BatchNorm(_Norm):
    """y = (x - mean) / √(var + epsilon) × gamma + beta, for each channel along `axis`.

    Training uses the batch's mean and variance, and updates the running ones by
    running ← momentum × running + (1 - momentum) × batch. Prediction, and training with
    `use_global_stats`, use the running ones. `scale` and `center` make gamma and beta trainable.
    """

    _op = batch_norm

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
        super().__init__(
            *(center, scale, beta_initializer, gamma_initializer, in_channels),
            axis=axis,
            eps=epsilon,
            momentum=momentum,
            fix_gamma=not scale,
            use_global_stats=use_global_stats,
        )
        self.running_mean = deferred(
            "running_mean", in_channels, running_mean_initializer, differentiable=False
        )
        self.running_var = deferred(
            "running_var", in_channels, running_variance_initializer, differentiable=False
        )

    def _vectors(self) -> list[Parameter]:
        return [self.gamma, self.beta, self.running_mean, self.running_var]

    def cast(self, dtype: Any) -> None:
        """Its parameters stay float32 when the data becomes float16."""
        is_bfloat16 = precision_name(dtype) == BFLOAT16
        super().cast(dtype if is_bfloat16 else statistics_dtype(as_dtype(dtype)))


class BatchNormReLU(BatchNorm):
    """`BatchNorm` followed by ReLU."""

    def forward(self, x: ndarray) -> ndarray:
        return npx.relu(super().forward(x))


class SyncBatchNorm(BatchNorm):
    """`BatchNorm` on axis 1, which trains on the statistics of all ranks' batches together.

    Every rank must call it in step. A rank has one device, so `num_devices` is only checked: it
    may be 1 or the number of ranks. An exported graph holds a plain `BatchNorm`.
    """

    def __init__(
        self,
        in_channels: int = 0,
        num_devices: int | None = None,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
    ) -> None:
        if num_devices not in (None, 1) and num_devices != rank_and_size()[1]:
            raise UnsupportedError(
                f"statistics cannot be shared among {num_devices} devices of one process; "
                f"start a process for each with mpiexec -n {num_devices}"
            )
        options = momentum, epsilon, center, scale, use_global_stats
        initializers = beta_initializer, gamma_initializer
        running = running_mean_initializer, running_variance_initializer
        super().__init__(1, *options, *initializers, *running, in_channels)

    def forward(self, x: ndarray) -> ndarray:
        options = dict(self._kwargs)
        uses_batch = state.training and not options.pop("use_global_stats")
        exporting = isinstance(state.trace, Trace) and state.trace.outermost.for_export
        if not uses_batch or exporting or rank_and_size()[1] == 1:
            return super().forward(x)
        vectors = (param.data() for param in self._vectors())
        return joint_batch_norm(x.as_np_ndarray(), *vectors, **options)


class LayerNorm(_Norm):
    """y = (x - mean) / √(var + epsilon) × gamma + beta, with all four taken along `axis`.

    `scale` and `center` make gamma and beta trainable.
    """

    _op = layer_norm

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
    ) -> None:
        super().__init__(
            center, scale, beta_initializer, gamma_initializer, in_channels, axis=axis, eps=epsilon
        )


class RMSNorm(HybridBlock):
    """y = x / √(mean(x²) + epsilon) × gamma, with the mean and gamma along `axis`."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
    ) -> None:
        super().__init__()
        self._kwargs = {"axis": axis, "eps": epsilon}
        self.gamma = deferred("gamma", in_channels, gamma_initializer)

    def infer_shape(self, x: ndarray, *args: Any) -> None:
        settle_shapes(rms_norm, x, [self.gamma], self._kwargs)

    def forward(self, x: ndarray) -> ndarray:
        return rms_norm(x, self.gamma.data(), **self._kwargs)

    def _describe(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._kwargs.items())


class GroupNorm(_Norm):
    """As `LayerNorm`, with the mean and variance of each group of channels of each sample.

    The input is (batch, channels, ...), and each channel has its own gamma and beta.
    """

    _op = group_norm

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
    ) -> None:
        options = {"num_groups": int(num_groups), "eps": epsilon}
        expect_at_least("num_groups", options["num_groups"], 1)
        super().__init__(center, scale, beta_initializer, gamma_initializer, in_channels, **options)


class InstanceNorm(_Norm):
    """As `GroupNorm`, with a group for each channel along `axis`."""

    _op = layer_norm  # which has the same parameters for the same axis

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
    ) -> None:
        super().__init__(
            center, scale, beta_initializer, gamma_initializer, in_channels, axis=axis, eps=epsilon
        )

    def forward(self, x: ndarray) -> ndarray:
        axis, eps = self._kwargs["axis"], self._kwargs["eps"]
        first = x if axis == 1 else move_axis(x, axis, 1)
        y = npx.instance_norm(first, self.gamma.data(), self.beta.data(), eps)
        return y if axis == 1 else move_axis(y, 1, axis)
