"""Our INT8 exports in ONNX Runtime, against what its own quantizer makes of our float exports.

`python benchmarks/int8_onnx.py [MODEL...] [--batch N] [--side N] [--threads N] [--rounds N]`

The weights are random. A ratio under 1 means that our file is the faster.
"""

import argparse
import functools
import tempfile
from pathlib import Path

import onnxruntime
from int8_agreement import quantized_by_onnx_runtime
from turns import timed

import minigluon as mx
from minigluon.model_zoo.vision import get_model
from minigluon.quantization import quantize_net


def compare(name, options, folder):
    net = get_model(name)
    net.initialize(mx.init.Xavier(magnitude=6, factor_type="in"))
    x = mx.np.random.uniform(-1, 1, (options.batch, 3, options.side, options.side))
    net(x)
    small = quantize_net(net, calib_data=[x], calib_mode="naive")
    mx.onnx.export_block(small, folder / "ours.onnx", x, input_names=["x"])
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # they take turns
    files = folder / "ours.onnx", quantized_by_onnx_runtime(net, [x.asnumpy()], folder)
    sessions = [onnxruntime.InferenceSession(file, settings) for file in files]
    calls = [functools.partial(each.run, None, {"x": x.asnumpy()}) for each in sessions]
    turns = [[*map(timed, calls)] for _ in range(options.rounds)]
    ours, theirs = map(min, zip(*turns, strict=True))
    print(f"{name:<18}{1e3 * ours:7.2f} ms against {1e3 * theirs:7.2f}: {ours / theirs:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=["resnet18_v1", "mobilenetv2_1.0"])
    for name, default in {"batch": 1, "side": 224, "threads": 2, "rounds": 200}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, options, Path(folder))


if __name__ == "__main__":
    main()
