"""MXNet's build options, answered by what minigluon can do on this machine."""

from __future__ import annotations

import importlib.util
from typing import NamedTuple

from minigluon.core.device import num_gpus
from minigluon.core.errors import check_choice

__all__ = ["Feature", "Features", "feature_list"]

_OF_MXNET_ALONE = """BLAS_APPLE BLAS_ATLAS BLAS_MKL BLAS_OPEN CAFFE CPU_AVX CPU_AVX2 CPU_SSE
    CPU_SSE2 CPU_SSE3 CPU_SSE4A CPU_SSE4_1 CPU_SSE4_2 CUDA_RTC CUTENSOR CXX14 DEBUG DIST_KVSTORE
    F16C JEMALLOC MKLDNN NCCL ONEDNN OPENMP PROFILER SIGNAL_HANDLER SSE TENSORRT TVM_OP"""


class Feature(NamedTuple):
    """A build option, and whether it is on."""

    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def feature_list() -> list[Feature]:
    """All options. CUDA and CUDNN mean that a GPU can be used, and OPENCV that images decode."""
    found = {
        **dict.fromkeys(["CUDA", "CUDNN"], num_gpus() > 0),
        "INT64_TENSOR_SIZE": True,
        "LAPACK": True,
        "OPENCV": importlib.util.find_spec("PIL") is not None,
        **dict.fromkeys(_OF_MXNET_ALONE.split(), False),
    }
    return list(map(Feature._make, found.items()))


class Features(dict[str, Feature]):
    """`feature_list` by name."""

    def __init__(self) -> None:
        super().__init__((feature.name, feature) for feature in feature_list())

    def __repr__(self) -> str:
        return repr(list(self.values()))

    def is_enabled(self, feature_name: str) -> bool:
        """Whether the option of this name, in any case, is on."""
        check_choice("the feature", feature_name.upper(), *self)
        return self[feature_name.upper()].enabled
