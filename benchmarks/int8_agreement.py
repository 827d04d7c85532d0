"""How often INT8 ResNets with ImageNet weights pick float32's class, against ONNX Runtime's INT8.

    python benchmarks/int8_agreement.py FOLDER_OF_PHOTOGRAPHS...

Both calibrate on the same random crops, with a weight scale per channel, and are then run on
others. The error is that of the logits: the RMS of the differences over the RMS of float32's.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as onp
import onnxruntime
from onnxruntime import quantization
from PIL import Image

import minigluon as mx
from minigluon.contrib.quantization import quantize_net
from minigluon.core.types import Data
from minigluon.model_zoo.vision import get_model

SIZE, BATCH = 224, 8
MEAN, DEVIATION = onp.array([0.485, 0.456, 0.406]), onp.array([0.229, 0.224, 0.225])


def photographs(paths: list[Path]) -> list[Image.Image]:
    files = [
        file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])
    ]
    images = [Image.open(file) for file in files if file.suffix in (".png", ".jpg", ".jpeg")]
    return [image.convert("RGB") for image in images if min(image.size) >= SIZE]


def crops(images: list[Image.Image], count: int, rng: onp.random.Generator) -> list[Data]:
    """Batches of squares from each image in turn, with sides of half its shorter one or more."""
    squares = []
    for number in range(count):
        image = images[number % len(images)]
        side = min(image.size) * rng.uniform(0.5, 1)
        left, top = (rng.uniform(0, size - side) for size in image.size)
        square = image.resize((SIZE, SIZE), box=(left, top, left + side, top + side))
        squares.append(((onp.asarray(square) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1))
    return [onp.stack(squares[i : i + BATCH]).astype("float32") for i in range(0, count, BATCH)]


def quantized_by_onnx_runtime(net: mx.nn.Block, batches: list[Data], folder: Path) -> Path:
    class Reader(quantization.CalibrationDataReader):
        feeds = ({"x": batch} for batch in batches)

        def get_next(self) -> Any:
            return next(self.feeds, None)

    exported, folded, result = (folder / f"{name}.onnx" for name in ("fp32", "folded", "int8"))
    mx.onnx.export_block(net, exported, mx.np.array(batches[0]), input_names=["x"])
    quantization.quant_pre_process(exported, folded, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        folded, result, Reader(), per_channel=True, activation_type=unsigned
    )
    return result


def onnx_runtime_int8(net: mx.nn.Block, batches: list[Data], folder: Path) -> Callable[[Data], Any]:
    result = quantized_by_onnx_runtime(net, batches, folder)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # exact without VNNI too
    session = onnxruntime.InferenceSession(result, options)
    return lambda batch: session.run(None, {"x": batch})[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", type=Path, nargs="+", help="PNG or JPEG files, or their folders")
    parser.add_argument("--models", nargs="+", default=["resnet18_v1", "resnet50_v1b"])
    parser.add_argument("--modes", nargs="+", default=["naive", "entropy"])
    parser.add_argument("--calibration", type=int, default=32, help="number of crops")
    parser.add_argument("--test", type=int, default=400, help="number of crops")
    arguments = parser.parse_args()
    images, rng = photographs(arguments.paths), onp.random.default_rng(0)
    if not images:
        parser.error(f"found no image of at least {SIZE} pixels each way")
    calibration, test = (crops(images, n, rng) for n in (arguments.calibration, arguments.test))
    print(f"{len(images)} images, {arguments.test} crops")

    def logits(block: mx.nn.Block) -> Data:
        return onp.concatenate([block(mx.np.array(batch)).asnumpy() for batch in test])

    for name in arguments.models:
        net = get_model(name, pretrained=True)
        net.hybridize()
        expected, results = logits(net), {}
        with tempfile.TemporaryDirectory() as folder:
            run = onnx_runtime_int8(net, calibration, Path(folder))
            results["ONNX Runtime"] = onp.concatenate([run(batch) for batch in test])
        for mode in arguments.modes:
            results[mode] = logits(quantize_net(net, calib_data=calibration, calib_mode=mode))
        for label, actual in results.items():
            agreement = (actual.argmax(1) == expected.argmax(1)).mean()
            error = onp.linalg.norm(actual - expected) / onp.linalg.norm(expected)
            print(
                f"{name:<14}{label:<14}agreement {agreement:6.1%}  error {error:6.2%}", flush=True
            )


if __name__ == "__main__":
    main()
