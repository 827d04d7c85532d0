"""The arguments of `quantize_net` that say how to convert."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from minigluon.core.errors import ArgumentError, check_choice
from minigluon.quantization.collectors import CalibrationCollector, collector_for

CALIB_MODES = "none", "naive", "entropy", "percentile", "mse", "custom"
DEFAULT_PERCENTILE = 99.99
DEFAULT_MAX_ERROR = 0.1


class Default(str):
    """MXNet's default for an option. The converter may depart from it, but not from a plain str."""


FULL, TENSOR_WISE = Default("full"), Default("tensor-wise")


@dataclass(frozen=True)
class Options:
    quantized_dtype: str = "auto"
    quantize_mode: str = FULL
    quantize_granularity: str = TENSOR_WISE
    exclude_layers: Sequence[str] | None = None
    exclude_layers_match: Sequence[str] | None = None
    exclude_operators: Sequence[str] | None = None
    calib_mode: str = "naive"
    LayerOutputCollector: Any = None
    percentile: float | None = None
    logger: Any = None
    max_error: float | None = None

    def __post_init__(self) -> None:
        check_choice("calib_mode", self.calib_mode, *CALIB_MODES)
        check_choice("quantized_dtype", self.quantized_dtype, "auto", "int8", "uint8")
        check_choice("quantize_mode", self.quantize_mode, "full", "smart")
        check_choice(
            "quantize_granularity", self.quantize_granularity, "tensor-wise", "channel-wise"
        )
        if (self.calib_mode == "custom") != (self.LayerOutputCollector is not None):
            raise ArgumentError("calib_mode='custom' and a LayerOutputCollector go together")
        if self.percentile is not None and self.calib_mode != "percentile":
            raise ArgumentError("a percentile needs calib_mode='percentile'")
        if self.percentile is not None and not 0 < self.percentile <= 100:
            raise ArgumentError(f"percentile is {self.percentile}; expected above 0, up to 100")
        if not (isinstance(self.error_limit, Real) and self.error_limit > 0):
            raise ArgumentError(f"max_error is {self.max_error!r}; expected a number above 0")

    @property
    def error_limit(self) -> float:
        return DEFAULT_MAX_ERROR if self.max_error is None else self.max_error

    @property
    def converts_all(self) -> bool:
        """Whether the caller has asked for every layer in INT8."""
        return self.quantize_mode == "full" and not isinstance(self.quantize_mode, Default)

    @property
    def dense_per_channel(self) -> bool:
        granularity = self.quantize_granularity
        return granularity == "channel-wise" or isinstance(granularity, Default)

    @property
    def fixes_ranges(self) -> bool:
        """Whether the caller has said just where each tensor is to saturate."""
        return self.calib_mode == "custom" or self.percentile is not None

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a converted block needs neither, and a logger is often the module `logging`."""
        return vars(self) | {"logger": None, "LayerOutputCollector": None}

    def collector(self) -> CalibrationCollector:
        if self.calib_mode != "custom":
            percentile = self.percentile or DEFAULT_PERCENTILE
            mode = "naive" if self.calib_mode == "none" else self.calib_mode
            return collector_for(mode, percentile, unsigned=self.quantized_dtype != "int8")
        custom: CalibrationCollector = self.LayerOutputCollector
        if isinstance(custom, type) or not hasattr(custom, "post_collect"):
            raise ArgumentError(
                f"LayerOutputCollector is {custom!r}; expected an instance of a subclass of "
                "CalibrationCollector"
            )
        return custom


def unlimited(options: Mapping[str, Any]) -> Options:
    """The options of a function that keeps accuracy by its own means."""
    if "max_error" in options:
        raise TypeError("max_error is an argument of quantize_net and quantize_model alone")
    return Options(**options)
