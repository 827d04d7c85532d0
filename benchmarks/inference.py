"""Inference against ONNX Runtime and OpenVINO, on the same weights, through our ONNX export.

    python benchmarks/inference.py resnet50_v1 bert_base [--batch 8] [--size 160] [--int8]

The peers may be installed for another interpreter (--python). In INT8 they run the model that ONNX
Runtime's static quantization makes. "first" is the first call of a model that has been loaded; for
the peers it includes making their session. "error" is relative to the largest output of NumPy.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as onp
from turns import Contender, race, serve, timed

MODELS = ["resnet18_v1", "resnet50_v1", "mobilenetv2_1.0", "squeezenet1.1"]


def network(model: str) -> Any:
    from minigluon.model_zoo import text, vision  # noqa: PLC0415 (the peers' Python may lack it)

    return text.bert_base() if model == "bert_base" else vision.get_model(model)


def export(model: str, folder: Path, x: Any) -> None:
    import minigluon as mx  # noqa: PLC0415

    net = network(model)
    net.initialize(mx.init.Normal(0.02) if x.ndim == 2 else mx.init.Xavier("uniform", "in", 6))
    with mx.debug.reference():
        onp.save(folder / "y.npy", net(mx.np.array(x, x.dtype)).asnumpy())
    net.save_parameters(folder / "model.params")
    mx.onnx.export_block(
        net, folder / "fp32.onnx", mx.np.array(x, x.dtype), dynamic=False, input_names=["x"]
    )


def quantize(model: str, folder: Path, x: Any) -> None:
    from onnxruntime import quantization  # noqa: PLC0415

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": x}])

        def get_next(self) -> Any:
            return next(self.feeds, None)

    exported, folded, result = (folder / f"{name}.onnx" for name in ("fp32", "folded", "int8"))
    quantization.quant_pre_process(exported, folded, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        folded, result, Reader(), per_channel=True, activation_type=unsigned
    )


def ours(model: str, folder: Path, x: Any, options: Any) -> Callable[..., Any]:
    import minigluon as mx  # noqa: PLC0415

    net = network(model)
    net.load_parameters(folder / "model.params")
    if options.int8:
        net = mx.contrib.quantization.quantize_net(net, calib_data=[x], calib_mode="naive")
    net.hybridize()
    return lambda x: net(mx.np.array(x, x.dtype)).asnumpy()


def onnxruntime(model: str, folder: Path, x: Any, options: Any) -> Callable[..., Any]:
    import onnxruntime  # noqa: PLC0415

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = cache(lambda: onnxruntime.InferenceSession(onnx_file(folder, options), settings))
    return lambda x: session().run(None, {"x": x})[0]


def openvino(model: str, folder: Path, x: Any, options: Any) -> Callable[..., Any]:
    sys.modules["openvino_telemetry"] = None  # it would report usage
    import openvino  # noqa: PLC0415

    settings = {"INFERENCE_NUM_THREADS": options.threads, "INFERENCE_PRECISION_HINT": "f32"}

    @cache
    def request() -> Any:
        compiled = openvino.Core().compile_model(onnx_file(folder, options), "CPU", settings)
        return compiled.create_infer_request()

    return lambda x: request().infer([x], share_inputs=True)[0]


def onnx_file(folder: Path, options: Any) -> Path:
    return folder / ("int8.onnx" if options.int8 else "fp32.onnx")


def play(role: str, model: str, folder: Path, options: Any) -> None:
    """One process's part."""
    rng, is_text = onp.random.default_rng(0), model == "bert_base"
    size = options.size or (128 if is_text else 224)
    x = rng.uniform(-1, 1, (options.batch, 3, size, size)).astype("float32")
    x = rng.integers(0, 30000, (options.batch, size), "int32") if is_text else x
    if role in ("export", "quantize"):
        {"export": export, "quantize": quantize}[role](model, folder, x)
        return
    run = {"ours": ours, "onnxruntime": onnxruntime, "openvino": openvino}[role](
        model, folder, x, options
    )
    results, expected = [], onp.load(folder / "y.npy")
    facts = {"first": timed(lambda: results.append(run(x)))}
    facts["error"] = float(abs(results[0] - expected).max() / abs(expected).max())
    if is_text and role == "ours":
        shorter = [x[:, : size * percent // 100] for percent in (97, 90, 71, 55, 33)]
        extra = [timed(lambda x=x: run(x)) - timed(lambda x=x: run(x)) for x in shorter]
        facts |= {"new length, median": statistics.median(extra), "new length, most": max(extra)}
    serve(lambda: run(x), **facts)


def compare(model: str, folder: Path, options: Any) -> float:
    def command(python: str, role: str) -> list[Any]:
        return [python, __file__, *sys.argv[1:], "--role", role, model, folder]

    subprocess.run(command(sys.executable, "export"), check=True)
    if options.int8:
        subprocess.run(command(options.python, "quantize"), check=True)
    own, kernels = command(sys.executable, "ours"), {"MINIGLUON_CACHE_DIR": str(folder / "kernels")}
    contenders = {
        "minigluon": Contender(own, options.threads, **kernels),
        "  with cached kernels": Contender(own, options.threads, **kernels),
        "  on one thread": Contender(own, 1, **kernels),
        **{x: Contender(command(options.python, x), options.threads) for x in options.peers},
    }
    results = race(contenders, options.rounds)
    print(f"{model:24}{'ms':>9}{'first, s':>10}{'peak, MB':>10}{'error':>9}")
    for name, x in results.items():
        notes = "".join(f"  {key}: {x[key] * 1e3:.0f} ms" for key in x if key.startswith("new"))
        figures = f"{x['time'] * 1e3:9.2f}{x['first']:10.2f}{x['peak']:10.0f}{x['error']:9.0e}"
        print(f"{name:24}{figures}{notes}")
    ratio = min(results[peer]["time"] for peer in options.peers) / results["minigluon"]["time"]
    print(f"{ratio:.2f}× the fastest peer\n", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=MODELS, help="of the vision zoo, or bert_base")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--size", type=int, help="an image's side, or the number of tokens")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers", type=lambda x: x.split(","), default="onnxruntime,openvino")
    parser.add_argument("--python", default=sys.executable, help="the peers' interpreter")
    parser.add_argument("--role", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.role:
        role, model, folder = options.role
        play(role, model, Path(folder), options)
        return
    ratios = []
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            ratios.append(compare(model, Path(folder), options))
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}×")


if __name__ == "__main__":
    main()
