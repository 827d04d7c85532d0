"""What many tests need."""

import subprocess
import sys

import numpy as onp
import pytest

from minigluon import nn, np
from minigluon.core import tree
from minigluon.model_zoo import hub


def assert_close(actual, expected, tolerance=1e-5):
    """Equal shapes, and values within `tolerance` of the largest finite one expected, or of 1."""
    actual, expected = onp.asarray(actual), onp.asarray(expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind == "f" or actual.dtype.kind == "f":
        scale = onp.abs(expected[onp.isfinite(expected)]).max(initial=1)
        onp.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * float(scale))
    else:
        onp.testing.assert_array_equal(actual, expected)


def arrays_in(nested):
    return tree.flatten(nested)[0]


def block_of(forward, **members):
    """An initialized HybridBlock whose forward is `forward(self, ...)`."""
    block = type("Custom", (nn.HybridBlock,), {"forward": forward})()
    for name, member in members.items():
        setattr(block, name, member)
    block.initialize()
    return block


def chain(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    net.initialize()
    return net


def scrambled(net, *inputs):
    """Settle the shapes, then give every parameter values that are far from its default."""
    net(*inputs)
    for name, param in net.collect_params().items():
        positive = name.endswith(("running_var", "gamma"))
        spread = (3 / onp.prod(param.shape[1:])) ** 0.5 if len(param.shape) > 1 else 0.5
        low, high = (0.5, 1.5) if positive else (-spread, spread)
        param.set_data(np.random.uniform(low, high, param.shape))
    return net


def reimported(net, folder, *inputs):
    """Hybridize, call, export, and read the files back."""
    net.hybridize()
    net(*inputs)
    symbol_file, params_file = net.export(folder / "model", remove_amp_cast=False)
    count = len(arrays_in(inputs))
    names = "data" if count == 1 else [f"data{index}" for index in range(count)]
    return nn.SymbolBlock.imports(symbol_file, names, params_file)


def kernels_of(graph):
    """The operator names in each kernel of an optimized graph."""
    bodies = [node.attrs["body"] for node in graph.nodes if node.op.name == "fused"]
    return [[node.op.name for node in body.nodes] for body in bodies]


def downloaded(repository, *files):
    """Fetch a repository's weights and these files, or skip the test. Return its name."""
    try:
        hub.weight_files(repository, None)
        for name in files:
            hub.fetch(repository, None, name)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    return repository


def run_python(source, env=None):
    """What a script prints in a process of its own."""
    done = subprocess.run(
        [sys.executable, "-c", source],
        env=env,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
