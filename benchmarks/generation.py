"""Greedy generation in float32 against Transformers on PyTorch and in ONNX Runtime.

`python benchmarks/generation.py PEERS [REPOSITORY...] [--tokens N] [--threads N] [--rounds N]`

PEERS is a Python with torch, transformers, onnx and onnxruntime. Each call continues another
prompt, of another length. A step's time is that of all tokens less that of one, per token. The
memory's bandwidth is that of the faster of two sums over as many bytes as a step reads.
"""

import argparse
import itertools
import json
import math
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as onp
from turns import Contender, race, serve

MODELS = "distilbert/distilgpt2", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"


def serve_generation(generate, **facts):
    """Report a checksum of the first prompt's tokens too, on which all contenders must agree."""
    rng = onp.random.default_rng(0)
    prompts = (rng.integers(0, 1000, n).tolist() for n in itertools.cycle(range(16, 24)))
    checksum = zlib.crc32(json.dumps(generate(next(prompts))).encode())
    serve(lambda: generate(next(prompts)), checksum=checksum, **facts)


def zoo_model(repository):
    from minigluon.model_zoo import hub, text  # noqa: PLC0415 (the peers lack it)

    kind = hub.read_config(repository, None, {})[1]["model_type"]
    return getattr(text, kind)(repository)


def step_bytes(net):
    """Of the dense layers' weights. Of an embedding, a step reads one row."""
    paths = net.collect_params(r"(layers\..*|output)\.weight")
    return sum(4 * math.prod(param.shape) for param in paths.values())


def run_minigluon(repository, count):
    net = zoo_model(repository)
    serve_generation(lambda prompt: net.generate(prompt, count, eos_token=()))


def run_sum(size):
    from minigluon import nn, np  # noqa: PLC0415

    x, total = np.ones((size // 4096, 1024)), nn.HybridLambda(np.sum)
    total.hybridize()
    serve(lambda: total(x))


def report(repository, options, folder):
    def contender(python, *arguments):
        return Contender([python, *arguments], options.threads)

    size, count = step_bytes(zoo_model(repository)), options.tokens
    peer, file = Path(__file__).with_name("generation_peers.py"), folder / "step.onnx"
    subprocess.run([options.peers, "-Wignore", peer, "export", repository, file], check=True)
    results = race(
        {
            "minigluon": contender(sys.executable, __file__, "serve", repository, count),
            "one token": contender(sys.executable, __file__, "serve", repository, 1),
            "PyTorch": contender(options.peers, peer, "pytorch", repository, count),
            "ONNX Runtime": contender(options.peers, peer, "onnxruntime", file, count),
            "our sum": contender(sys.executable, __file__, "sum", size),
            "PyTorch's sum": contender(options.peers, peer, "sum", size),
        },
        options.rounds,
    )
    ours = results["minigluon"]
    print(f"{repository}, {count} tokens on {options.threads} threads")
    for name in ("minigluon", "PyTorch", "ONNX Runtime"):
        each = results[name]
        text = "the same text" if each["checksum"] == ours["checksum"] else "ANOTHER TEXT"
        print(
            f"  {name:<14}{each['time']:7.3f} s {count / each['time']:7.1f} tokens/s "
            f"{each['time'] / ours['time']:6.2f}× {each['peak']:6.0f} MB  {text}"
        )
    step = (ours["time"] - results["one token"]["time"]) / (count - 1)
    sweep = min(results[name]["time"] for name in ("our sum", "PyTorch's sum"))
    print(
        f"  a step takes {1e3 * step:.2f} ms and reads {size / step / 1e9:.1f} GB/s: "
        f"{sweep / step:.0%} of the memory's {size / sweep / 1e9:.1f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("peers")
    parser.add_argument("repositories", nargs="*", default=MODELS)
    for name, default in {"tokens": 128, "threads": 2, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if options.tokens < 2:
        parser.error("a step's time needs two tokens or more")
    for repository in options.repositories:
        with tempfile.TemporaryDirectory() as folder:
            report(repository, options, Path(folder))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", repository, count]:
            run_minigluon(repository, int(count))
        case ["sum", size]:
            run_sum(int(size))
        case _:
            main()
