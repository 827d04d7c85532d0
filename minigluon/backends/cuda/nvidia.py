"""All calls into NVIDIA's libraries: the CUDA driver, cuBLAS and cuDNN.

The tests check `CONSTANTS` and `SIGNATURES` against the libraries' headers, and have a stand-in for
`Card`.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple, Protocol

from minigluon.core.errors import DeviceError, OutOfMemoryError, UnsupportedError
from minigluon.core.extras import how_to_install
from minigluon.core.types import Data, DType, Shape

THREADS = 256  # in each block of a kernel

# A function that only adds work to the card's stream, so that it can be captured in a graph.
Work = Callable[[], object]

_BLAS_WORKSPACE = 32 << 20  # bytes; what cuBLAS recommends for the largest cards
_MOST_WORKSPACE = 1 << 30  # for a convolution
_PACKAGES = {"cublas": "nvidia-cublas", "cudnn": "nvidia-cudnn-cu13"}
_HEURISTICS = "CUDNN_HEUR_MODE_A", "CUDNN_HEUR_MODE_FALLBACK"


def _numbered(prefix: str, first: int, names: str, suffix: str = "") -> dict[str, int]:
    return {f"{prefix}{name}{suffix}": n for n, name in enumerate(names.split(), first)}


# fmt: off
CONSTANTS = {
    "CUDA_R_32F": 0, "CUDA_R_64F": 1, "CUDA_R_16F": 2, "CUDA_R_16BF": 14,
    "CUBLAS_OP_N": 0, "CUBLAS_OP_T": 1, "CUBLAS_GEMM_DEFAULT": -1, "CUBLAS_STATUS_ALLOC_FAILED": 3,
    "CUBLAS_COMPUTE_32F": 68, "CUBLAS_COMPUTE_64F": 70, "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUDNN_DATA_FLOAT": 0, "CUDNN_DATA_HALF": 2, "CUDNN_CROSS_CORRELATION": 1,
    "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED": 4004,
    "CUDNN_TYPE_NUMERICAL_NOTE": 11, "CUDNN_TYPE_BACKEND_DESCRIPTOR": 15,
    "CUDNN_TYPE_BEHAVIOR_NOTE": 19, "CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION": 0,
    **_numbered("CUDNN_TYPE_", 0, "HANDLE DATA_TYPE BOOLEAN INT64 FLOAT DOUBLE VOID_PTR"),
    **_numbered("CUDNN_TYPE_", 7, "CONVOLUTION_MODE HEUR_MODE"),
    **_numbered("CUDNN_HEUR_MODE_", 1, "B FALLBACK A"),
    **_numbered("CUDNN_NUMERICAL_NOTE_", 0, "TENSOR_CORE DOWN_CONVERT_INPUTS"),
    **_numbered("CUDNN_NUMERICAL_NOTE_", 2, "REDUCED_PRECISION_REDUCTION FFT NONDETERMINISTIC"),
    **_numbered("CUDNN_NUMERICAL_NOTE_", 5, "WINOGRAD"),
    **_numbered("CUDNN_BACKEND_", 1, "CONVOLUTION ENGINE ENGINECFG ENGINEHEUR", "_DESCRIPTOR"),
    **_numbered("CUDNN_BACKEND_", 5, "EXECUTION_PLAN", "_DESCRIPTOR"),
    **_numbered("CUDNN_BACKEND_", 15, "OPERATIONGRAPH VARIANT_PACK TENSOR", "_DESCRIPTOR"),
    **_numbered("CUDNN_BACKEND_OPERATION_CONVOLUTION_", 10,
                "FORWARD BACKWARD_FILTER BACKWARD_DATA", "_DESCRIPTOR"),
    **_numbered("CUDNN_ATTR_CONVOLUTION_", 100, "COMP_TYPE CONV_MODE DILATIONS FILTER_STRIDES"),
    **_numbered("CUDNN_ATTR_CONVOLUTION_", 104, "POST_PADDINGS PRE_PADDINGS SPATIAL_DIMS"),
    **_numbered("CUDNN_ATTR_ENGINEHEUR_", 200, "MODE OPERATION_GRAPH RESULTS"),
    **_numbered("CUDNN_ATTR_EXECUTION_PLAN_", 400, "HANDLE ENGINE_CONFIG WORKSPACE_SIZE"),
    **_numbered("CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_", 700, "ALPHA BETA CONV_DESC W X Y"),
    **_numbered("CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_", 706, "ALPHA BETA CONV_DESC W DX DY"),
    **_numbered("CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_", 712,
                "ALPHA BETA CONV_DESC DW X DY"),
    **_numbered("CUDNN_ATTR_OPERATIONGRAPH_", 800, "HANDLE OPS"),
    **_numbered("CUDNN_ATTR_TENSOR_", 900, "BYTE_ALIGNMENT DATA_TYPE DIMENSIONS STRIDES"),
    **_numbered("CUDNN_ATTR_VARIANT_PACK_", 1000, "UNIQUE_IDS DATA_POINTERS"),
    "CUDNN_ATTR_ENGINECFG_ENGINE": 300, "CUDNN_ATTR_TENSOR_UNIQUE_ID": 906,
    "CUDNN_ATTR_VARIANT_PACK_WORKSPACE": 1003,
    "CUDNN_ATTR_ENGINE_NUMERICAL_NOTE": 1303, "CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE": 1305,
}
_MATRIX = c_void_p, c_int, c_int64, c_int64  # address, type, leading dimension, batch stride
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmStridedBatchedEx_64": (
        c_void_p, c_int, c_int, c_int64, c_int64, c_int64,
        c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int64, c_int, c_int,
    ),
    "cudnnCreate": (c_void_p,),
    "cudnnSetStream": (c_void_p, c_void_p),
    "cudnnGetLastErrorString": (c_void_p, c_size_t),
    "cudnnBackendCreateDescriptor": (c_int, c_void_p),
    "cudnnBackendDestroyDescriptor": (c_void_p,),
    "cudnnBackendSetAttribute": (c_void_p, c_int, c_int, c_int64, c_void_p),
    "cudnnBackendGetAttribute": (c_void_p, c_int, c_int, c_int64, c_void_p, c_void_p),
    "cudnnBackendFinalize": (c_void_p,),
    "cudnnBackendExecute": (c_void_p, c_void_p, c_void_p),
}
# fmt: on
_BLAS_TYPES = {"float32": "32F", "float64": "64F", "float16": "16F", "uint16": "16BF"}
_ELEMENTS: dict[str, Any] = {
    "INT64": c_int64,
    "FLOAT": ctypes.c_float,
    **dict.fromkeys(("HANDLE", "VOID_PTR", "BACKEND_DESCRIPTOR"), c_void_p),
}
# For each result: cuDNN's operation, the prefix of its attributes, and its names for x, w and y.
_CONVOLUTIONS = {
    "x": ("BACKWARD_DATA", "BWD_DATA", ("DX", "W", "DY")),
    "w": ("BACKWARD_FILTER", "BWD_FILTER", ("X", "DW", "DY")),
    "y": ("FORWARD", "FORWARD", ("X", "W", "Y")),
}
# These would lose digits, spread a NaN to its neighbours, or differ from run to run.
_REFUSED_NOTES = (
    *("DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION"),
    *("FFT", "WINOGRAD", "NONDETERMINISTIC"),
)


class Source(Protocol):
    """A kernel's code. Its entry is `kernel`, which takes addresses and then 64-bit integers."""

    def ptx(self) -> str: ...


class Matrix(NamedTuple):
    """How a batch of matrices lies in memory, in elements. Its rows or its columns are dense."""

    is_column_major: bool
    leading: int  # from one of those to the next
    batch_stride: int


class Matmul(NamedTuple):
    """y = a b. The `matrices` are a, b and y, which is row-major.

    Operands of uint16 are bfloat16. The result is float32, unless they are float64.
    """

    batch: int
    rows: int
    depth: int
    columns: int
    matrices: tuple[Matrix, ...]
    dtype: DType
    tf32: bool  # float32 operands may be rounded to it


class Convolution(NamedTuple):
    """One of x, w and y = convolution(x, w) from the other two. All are dense, channels last."""

    result: str
    shapes: tuple[Shape, ...]  # with the channels second
    stride: Shape
    pad: Shape
    dilate: Shape
    dtype: DType


class Plan(NamedTuple):
    """cuDNN's way to compute a convolution, and the bytes of workspace that it needs."""

    descriptor: Any
    workspace: int


_forks: list[None] = []  # an entry for each fork that led to this process
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forks.append(None))


@functools.cache
def _driver() -> Any:
    try:
        driver = importlib.import_module("cuda.bindings.driver")
    except ImportError:
        raise UnsupportedError(f"it needs {how_to_install('cuda-bindings')}") from None
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        raise UnsupportedError("NVIDIA's driver is not installed") from None
    if status:
        raise UnsupportedError(f"NVIDIA's driver did not start ({status.name})")
    return driver


def _checked(function: Any, *arguments: Any) -> Any:
    """Call the driver, and return the result that follows its status."""
    found = function(*arguments)
    if found[0]:
        error = OutOfMemoryError if found[0].name == "CUDA_ERROR_OUT_OF_MEMORY" else DeviceError
        raise error(f"{function.__name__} failed with {found[0].name}")
    return found[-1]


class _Library:
    """cuBLAS or cuDNN."""

    def __init__(self, name: str) -> None:
        self._name = name
        try:
            found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name)
        except RuntimeError as error:
            advice = how_to_install(_PACKAGES[name])
            raise UnsupportedError(f"this needs {name} on a GPU: {advice}") from error
        library = ctypes.CDLL(found.abs_path)
        own = (each for each in SIGNATURES if each.startswith(name))
        self.functions = {each.removeprefix(name): getattr(library, each) for each in own}
        for each, function in self.functions.items():
            function.argtypes = SIGNATURES[name + each]

    def __call__(self, function: str, *arguments: Any) -> None:
        if status := self.functions[function](*arguments):
            detail = ctypes.create_string_buffer(1024)
            if self._name == "cudnn":
                self.functions["GetLastErrorString"](detail, len(detail))
            full = "CUBLAS_STATUS_ALLOC_FAILED"
            if self._name == "cudnn":
                full = "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"
            error = OutOfMemoryError if status == CONSTANTS[full] else DeviceError
            text = detail.value.decode(errors="replace")
            raise error(f"{self._name}{function} failed with status {status} {text}".strip())


_library = functools.cache(_Library)


class _Descriptor:
    """An object of cuDNN's graph API. Given attributes, as (type, values...), it is finalized."""

    def __init__(self, kind: str, prefix: str = "", **attributes: tuple[Any, ...]) -> None:
        self._dnn = dnn = _library("cudnn")
        self._prefix, self._as_parameter_ = f"CUDNN_ATTR_{prefix or kind}_", c_void_p()
        self._parts = attributes  # which may be descriptors that must outlive this one
        number = CONSTANTS[f"CUDNN_BACKEND_{kind}_DESCRIPTOR"]
        dnn("BackendCreateDescriptor", number, ctypes.byref(self._as_parameter_))
        destroy = dnn.functions["BackendDestroyDescriptor"]
        weakref.finalize(self, destroy, self._as_parameter_).atexit = False
        for name, (element, *values) in attributes.items():
            dnn("BackendSetAttribute", *self._attribute(name, element, values))
        if attributes:
            dnn("BackendFinalize", self)

    def _attribute(self, name: str, element: str, values: Sequence[Any]) -> tuple[Any, ...]:
        plain = [getattr(value, "_as_parameter_", value) for value in values]
        array = (_ELEMENTS.get(element, c_int) * len(plain))(*plain) if plain else None
        numbers = CONSTANTS[self._prefix + name], CONSTANTS[f"CUDNN_TYPE_{element}"]
        return self, *numbers, len(plain), array

    def _get(self, name: str, element: str, room: Sequence[Any]) -> tuple[int, Any]:
        (*arguments, array), count = self._attribute(name, element, room), c_int64()
        self._dnn("BackendGetAttribute", *arguments, ctypes.byref(count), array)
        return count.value, array

    def numbers(self, name: str, element: str) -> list[int]:
        count, array = self._get(name, element, [0] * self._get(name, element, ())[0])
        return list(array[:count]) if count else []

    def number(self, name: str) -> int:
        return int(self._get(name, "INT64", [0])[1][0])

    def descriptors(self, name: str, kind: str, count: int | None = None) -> list[_Descriptor]:
        count = self._get(name, "BACKEND_DESCRIPTOR", ())[0] if count is None else count
        found = [_Descriptor(kind) for _ in range(count)]
        return found[: self._get(name, "BACKEND_DESCRIPTOR", found)[0]] if found else []


def _operation(spec: Convolution, alignment: int) -> _Descriptor:
    """Describe a convolution to cuDNN. The tensors' ids are 1, 2 and 3."""

    def tensor(number: int, shape: Shape) -> tuple[Any, ...]:
        strides, size = [1] * len(shape), shape[1]
        for axis in (*range(len(shape) - 1, 1, -1), 0):
            strides[axis], size = size, size * shape[axis]
        kind = CONSTANTS["CUDNN_DATA_HALF" if spec.dtype.itemsize == 2 else "CUDNN_DATA_FLOAT"]
        return "BACKEND_DESCRIPTOR", _Descriptor(
            "TENSOR",
            DATA_TYPE=("DATA_TYPE", kind),
            DIMENSIONS=("INT64", *shape),
            STRIDES=("INT64", *strides),
            UNIQUE_ID=("INT64", number),
            BYTE_ALIGNMENT=("INT64", alignment),
        )

    geometry = _Descriptor(
        "CONVOLUTION",
        COMP_TYPE=("DATA_TYPE", CONSTANTS["CUDNN_DATA_FLOAT"]),
        CONV_MODE=("CONVOLUTION_MODE", CONSTANTS["CUDNN_CROSS_CORRELATION"]),
        SPATIAL_DIMS=("INT64", len(spec.stride)),
        PRE_PADDINGS=("INT64", *spec.pad),
        POST_PADDINGS=("INT64", *spec.pad),
        DILATIONS=("INT64", *spec.dilate),
        FILTER_STRIDES=("INT64", *spec.stride),
    )
    kind, prefix, names = _CONVOLUTIONS[spec.result]
    return _Descriptor(
        f"OPERATION_CONVOLUTION_{kind}",
        f"OPERATION_CONVOLUTION_{prefix}",
        **dict(zip(names, map(tensor, (1, 2, 3), spec.shapes), strict=True)),
        CONV_DESC=("BACKEND_DESCRIPTOR", geometry),
        ALPHA=("FLOAT", 1),
        BETA=("FLOAT", 0),
    )


class Card:
    """One GPU, with one stream. Use it inside `with card:`, which one thread at a time can enter.

    That stream takes turns with CUDA's default one, on which other libraries work.
    """

    @staticmethod
    def count() -> int:
        """Return the number of GPUs, or raise an `UnsupportedError` that says what is missing."""
        return int(_checked(_driver().cuDeviceGetCount))

    def __init__(self, number: int) -> None:
        self._cu = cu = _driver()
        device = _checked(cu.cuDeviceGet, number)
        self.name = _checked(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
        self._context = _checked(cu.cuDevicePrimaryCtxRetain, device)
        self._lock = threading.RLock()
        self._forks = _forks.copy()
        self._retired: list[Any] = []  # graphs, which must not be destroyed during a capture
        self._streams: dict[str, Any] = {}  # that each library's handle is set to
        with self:
            self._stream = _checked(cu.cuStreamCreate, 0)
            self._capturing = _checked(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)

    def __enter__(self) -> None:
        if _forks != self._forks:
            raise DeviceError(
                "a forked process cannot use its parent's GPU. Keep a DataLoader's dataset on the "
                "CPU and move each batch, or set thread_pool=True"
            )
        self._lock.acquire()
        self._cu.cuCtxPushCurrent(self._context)

    def __exit__(self, *error: object) -> None:
        self._cu.cuCtxPopCurrent()
        self._lock.release()

    # Memory

    def allocate(self, size: int) -> int:
        """Return the address of new memory, a multiple of 256."""
        return int(_checked(self._cu.cuMemAlloc, size))

    def free(self, address: int) -> None:
        _checked(self._cu.cuMemFree, address)

    def upload(self, address: int, values: Data) -> None:
        """Copy a contiguous array, which may be changed as soon as this returns."""
        source = values.ctypes.data
        _checked(self._cu.cuMemcpyHtoDAsync, address, source, values.nbytes, self._stream)

    def download(self, address: int, into: Data) -> None:
        _checked(self._cu.cuMemcpyDtoHAsync, into.ctypes.data, address, into.nbytes, self._stream)
        self.wait()

    def copy(self, destination: int, source: int, size: int) -> None:
        _checked(self._cu.cuMemcpyDtoDAsync, destination, source, size, self._stream)

    def fill(self, address: int, word: int, count: int) -> None:
        """Write a 32-bit word so many times."""
        _checked(self._cu.cuMemsetD32Async, address, word, count, self._stream)

    def wait(self) -> None:
        _checked(self._cu.cuStreamSynchronize, self._stream)

    # Kernels and graphs

    def load(self, source: Source) -> Any:
        module = _checked(self._cu.cuModuleLoadData, source.ptx().encode() + b"\0")
        return _checked(self._cu.cuModuleGetFunction, module, b"kernel")

    def launch(
        self, function: Any, blocks: int, addresses: Sequence[int], numbers: Sequence[int]
    ) -> Work:
        count = len(addresses) + len(numbers)
        words = (c_int64 * (2 * count))(*addresses, *numbers)  # and then a pointer to each
        first = ctypes.addressof(words)
        words[count:] = [*range(first, first + 8 * count, 8)]
        grid, launch = (function, blocks, 1, 1, THREADS, 1, 1, 0), self._cu.cuLaunchKernel
        return lambda: _checked(launch, *grid, self._stream, ctypes.addressof(words) + 8 * count, 0)

    def capture(self, work: Sequence[Work]) -> Work:
        """Record work as a graph, without doing it. It must have run before."""
        cu, stream = self._cu, self._stream
        while self._retired:
            _checked(cu.cuGraphExecDestroy, self._retired.pop())
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        try:
            self._stream = self._capturing
            _checked(cu.cuStreamBeginCapture, self._capturing, mode)
            for each in work:
                each()
        finally:
            self._stream, ended = stream, cu.cuStreamEndCapture(self._capturing)
        if ended[0]:
            raise DeviceError(f"capturing a CUDA graph failed with {ended[0].name}")
        try:
            ready = _checked(cu.cuGraphInstantiate, ended[1], 0)
        finally:
            cu.cuGraphDestroy(ended[1])
        graph = functools.partial(_checked, cu.cuGraphLaunch, ready, stream)
        vars(graph)["work"] = work  # which keeps alive what the graph refers to
        weakref.finalize(graph, self._retired.append, ready).atexit = False
        return graph

    # cuBLAS

    @functools.cached_property
    def _blas(self) -> tuple[c_void_p, int]:
        """Its handle, and a workspace, without which it would allocate during a capture."""
        handle = c_void_p()
        _library("cublas")("Create_v2", ctypes.byref(handle))
        return handle, self.allocate(_BLAS_WORKSPACE)

    def matmul(self, spec: Matmul, addresses: Sequence[int]) -> Work:
        """cuBLAS counts in columns, so it is asked for yᵀ = bᵀ aᵀ."""
        blas, (handle, workspace) = _library("cublas"), self._blas
        is_double = spec.dtype.itemsize == 8
        sums = "64F" if is_double else "32F"
        types = _BLAS_TYPES[spec.dtype.name], _BLAS_TYPES[spec.dtype.name], sums
        a, b, y = (
            (address, CONSTANTS[f"CUDA_R_{kind}"], *matrix[1:])
            for address, kind, matrix in zip(addresses, types, spec.matrices, strict=True)
        )
        turns = [CONSTANTS[f"CUBLAS_OP_{'NT'[x.is_column_major]}"] for x in spec.matrices[1::-1]]
        one, zero = map(ctypes.byref, map(ctypes.c_double if is_double else ctypes.c_float, (1, 0)))
        method = CONSTANTS[f"CUBLAS_COMPUTE_{sums}{'_FAST_TF32' * spec.tf32}"]
        arguments = *turns, spec.columns, spec.rows, spec.depth, one, *b, *a, zero, *y, spec.batch

        def multiply() -> None:
            if self._streams.get("cublas") is not self._stream:
                blas("SetStream_v2", handle, int(self._stream))  # which forgets the workspace
                blas("SetWorkspace_v2", handle, workspace, _BLAS_WORKSPACE)
                self._streams["cublas"] = self._stream
            algorithm = CONSTANTS["CUBLAS_GEMM_DEFAULT"]
            blas("GemmStridedBatchedEx_64", handle, *arguments, method, algorithm)

        return multiply

    # cuDNN

    @functools.cached_property
    def _dnn(self) -> c_void_p:
        _library("cublas")  # cuDNN opens a part of it by name
        handle = c_void_p()
        _library("cudnn")("Create", ctypes.byref(handle))
        return handle

    def plan(self, spec: Convolution, alignment: int) -> Plan:
        """Take the first engine that cuDNN's heuristics offer. Timing them would not repeat."""
        for configuration in self._engines(spec, alignment):
            try:
                plan = _Descriptor(
                    "EXECUTION_PLAN",
                    HANDLE=("HANDLE", self._dnn),
                    ENGINE_CONFIG=("BACKEND_DESCRIPTOR", configuration),
                )
            except OutOfMemoryError:
                raise
            except DeviceError:  # the heuristics also offer engines that do not apply
                continue
            if (workspace := plan.number("WORKSPACE_SIZE")) <= _MOST_WORKSPACE:
                return Plan(plan, workspace)
        raise UnsupportedError(f"cuDNN has no repeatable way to compute {spec}")

    def _engines(self, spec: Convolution, alignment: int) -> Iterator[_Descriptor]:
        graph = _Descriptor(
            "OPERATIONGRAPH",
            HANDLE=("HANDLE", self._dnn),
            OPS=("BACKEND_DESCRIPTOR", _operation(spec, alignment)),
        )
        is_strict = spec.dtype.itemsize == 4 and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"
        notes = *_REFUSED_NOTES, *["TENSOR_CORE"] * is_strict
        refused = {CONSTANTS[f"CUDNN_NUMERICAL_NOTE_{note}"] for note in notes}
        compiles = CONSTANTS["CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION"]
        for mode in _HEURISTICS:
            heuristics = _Descriptor(
                "ENGINEHEUR",
                OPERATION_GRAPH=("BACKEND_DESCRIPTOR", graph),
                MODE=("HEUR_MODE", CONSTANTS[mode]),
            )
            for configuration in heuristics.descriptors("RESULTS", "ENGINECFG"):
                (engine,) = configuration.descriptors("ENGINE", "ENGINE", 1)
                is_exact = refused.isdisjoint(engine.numbers("NUMERICAL_NOTE", "NUMERICAL_NOTE"))
                if is_exact and compiles not in engine.numbers("BEHAVIOR_NOTE", "BEHAVIOR_NOTE"):
                    configuration._parts = {"HEURISTICS": (heuristics,)}
                    yield configuration

    def convolution(self, plan: Plan, addresses: Sequence[int], workspace: int) -> Work:
        """The addresses are those of x, w and y."""
        dnn, handle = _library("cudnn"), self._dnn
        arrays = _Descriptor(
            "VARIANT_PACK",
            UNIQUE_IDS=("INT64", 1, 2, 3),
            DATA_POINTERS=("VOID_PTR", *addresses),
            WORKSPACE=("VOID_PTR", workspace),
        )

        def convolve() -> None:
            if self._streams.get("cudnn") is not self._stream:
                dnn("SetStream", handle, int(self._stream))
                self._streams["cudnn"] = self._stream
            dnn("BackendExecute", handle, plan.descriptor, arrays)

        return convolve
