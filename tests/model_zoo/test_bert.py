"""BERT, against its equations in NumPy."""

import math

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, nn, np
from minigluon.gluon.model_zoo import text

from support import assert_close, scrambled

SIZES = {
    "vocab_size": 20,
    "units": 8,
    "hidden_size": 12,
    "num_layers": 2,
    "num_heads": 2,
    "max_length": 9,
}


def small(make=text.bert_base, **options):
    net = make(**SIZES, **options)
    net.initialize()
    return scrambled(net, np.ones((1, 2)))


def reference(net, tokens, types, activation=onp.tanh):
    """The scores of one sentence without padding."""
    w = {name: param.data().asnumpy() for name, param in net.collect_params().items()}

    def dense(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * w[f"{name}.gamma"] + w[f"{name}.beta"]

    x = w["encoder.words.weight"][tokens] + w["encoder.positions.weight"][: len(tokens)]
    x = norm("encoder.norm", x if types is None else x + w["encoder.token_types.weight"][types])
    for layer in ("encoder.layers.0", "encoder.layers.1"):
        q0, q1, k0, k1, v0, v1 = onp.split(dense(f"{layer}.attention.qkv", x), 6, axis=1)
        heads = [(onp.exp(q @ k.T / 2), v) for q, k, v in ((q0, k0, v0), (q1, k1, v1))]
        context = onp.hstack([e / e.sum(1, keepdims=True) @ v for e, v in heads])
        x = norm(f"{layer}.attention_norm", x + dense(f"{layer}.attention.output", context))
        wide = dense(f"{layer}.expand", x)
        wide = wide * (1 + onp.vectorize(math.erf)(wide / 2**0.5)) / 2
        x = norm(f"{layer}.output_norm", x + dense(f"{layer}.contract", wide))
    return dense("output", activation(dense("pooler", x[0])))


@pytest.mark.parametrize("hybridized", [False, True])
def test_padding_changes_nothing(hybridized):
    net = small(classes=3)
    net.hybridize(hybridized)
    tokens, types = onp.random.randint(0, 20, (2, 5)), onp.random.randint(0, 2, (2, 5))
    expected = [reference(net, tokens[0], types[0]), reference(net, tokens[1, :2], types[1, :2])]
    inputs = np.array(tokens, "int32"), np.array(types, "int32")
    assert_close(net(*inputs, np.array([5, 2])), expected, 1e-4)
    assert_close(net(*inputs, mask=np.array([[1] * 5, [1, 1, 0, 0, 0]], "int64")), expected, 1e-4)
    assert_close(net(inputs[0])[0], reference(net, tokens[0], [0] * 5), 1e-4)


def test_an_exported_model_serves_any_batch_and_length(tmp_path):
    net = small(text.distilbert_base)
    net.hybridize()
    net(np.ones((2, 3), "int32"), valid_length=np.array([3, 1]))
    symbol_file, params_file = net.export(tmp_path / "model")
    loaded = nn.SymbolBlock.imports(symbol_file, ["data0", "data1"], params_file)
    tokens, lengths = onp.random.randint(0, 20, (3, 9)), [9, 1, 4]
    expected = [
        reference(net, row[:length], None, lambda x: onp.maximum(x, 0))
        for row, length in zip(tokens, lengths, strict=True)
    ]
    assert_close(loaded(np.array(tokens, "int32"), np.array(lengths)), expected, 1e-4)
    with pytest.raises(ValueError, match="10"):
        loaded(np.ones((1, 10), "int32"), np.array([10]))


def test_every_parameter_gets_a_gradient():
    net = small(dropout=0)
    with autograd.record():
        loss = net(np.array([[1, 2, 3]]), valid_length=np.array([2])).sum()
    loss.backward()
    assert all(param.grad().asnumpy().any() for param in net.collect_params().values())
    assert not net.encoder.words.weight.grad().asnumpy()[3].any()  # the padding's


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 10), {}, "a length from 1 to 9"),
        ((4,), {}, r"expected \(batch, length\)"),
        ((1, 2), {"token_types": (1, 2)}, "no token types"),
        ((1, 2), {"mask": (2, 1)}, r"mask has shape \(2, 1\)"),
        ((1, 2), {"mask": (1, 2), "valid_length": (1,)}, "both"),
    ],
)
def test_bad_inputs(shape, options, message):
    net = text.distilbert_base(**SIZES)
    net.initialize()
    with pytest.raises(mx.MXNetError, match=message):
        net(np.ones(shape), **{name: np.ones(size) for name, size in options.items()})


def test_valid_length_counts_beyond_the_dtype_of_the_tokens():
    net = text.BERTEncoder(**SIZES | {"max_length": 300})
    net.initialize(mx.init.Normal(1))
    tokens, length = np.arange(300).reshape(1, -1) % 20, np.array([3])
    padded = net(tokens.astype("uint8"), valid_length=length)
    assert_close(padded[:, :3], net(tokens[:, :3]), 1e-4)
