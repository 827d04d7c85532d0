"""Attention and transformer layers, against their equations."""

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, nn, np, npx
from minigluon.core.errors import TraceError

from onnx_support import runtime
from support import assert_close, block_of, reimported, scrambled


def made(block, *inputs):
    block.initialize()
    return scrambled(block, *inputs)


def test_each_head_attends_by_itself():
    x, memory = np.random.normal(size=(2, 3, 8)), np.random.normal(size=(2, 5, 6))
    layer = made(nn.MultiHeadAttention(8, 4, num_kv_heads=2, memory_units=6), x, memory)
    query, key, value = layer.query(x), layer.key(memory), layer.value(memory)
    heads = []
    for head in range(4):
        own, shared = slice(2 * head, 2 * head + 2), slice(head // 2 * 2, head // 2 * 2 + 2)
        weights = npx.softmax(query[..., own] @ key[..., shared].mT / 2**0.5)
        heads.append(weights @ value[..., shared])
    assert_close(layer(x, memory), layer.output(np.concatenate(heads, -1)))
    seen = np.array([[1, 1, 1, 0, 0]] * 2, "bool")
    for mask in (seen, seen[:, None].repeat(3, 1), seen[:, None, None].astype("int32")):
        assert_close(layer(x, memory, mask), layer(x, memory[:, :3]))


def test_a_query_that_sees_nothing_gives_zeros_and_finite_gradients():
    x = np.random.normal(size=(1, 2, 3, 4))
    x.attach_grad()
    with autograd.record():
        y = npx.attention(x, x, x, np.array([0, 1, 1], "bool"), causal=True)
    y.backward()
    assert not y[:, :, 0].any()
    assert_close(y[:, :, 1], x[:, :, 1])
    assert np.isfinite(x.grad).all()


def test_attention_takes_an_empty_batch():
    query, key = np.ones((0, 4, 3, 2)), np.ones((0, 2, 3, 2))
    assert npx.attention(query, key, key, causal=True).shape == query.shape


def test_attention_drops_weights_only_in_training():
    same, eye = np.zeros((1, 50, 4)), np.eye(50)[None]
    assert_close(npx.attention(same, same, eye, dropout=0.5), onp.full((1, 50, 50), 0.02))
    with autograd.train_mode():
        assert_close(np.unique(npx.attention(same, same, eye, dropout=0.5)), [0, 0.04])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: npx.attention(x, x, x, x[0, 0, :, :3]), "Pass floats.*bias="),
        (lambda x: npx.attention(x, x, x, np.ones((2, 3), "bool")), r"mask\[:, None, None, :\]"),
        (lambda x: npx.attention(x, x[:, :3], x[:, :3]), "equal groups"),
        (lambda x: npx.attention(x, x[..., :2], x), "as many features"),
        (lambda x: nn.MultiHeadAttention(10, 4), "divisor of units"),
        (lambda x: nn.MultiHeadAttention(8, 4, num_kv_heads=3), "divisor of 4"),
        (lambda x: nn.MultiHeadAttention(5, 1)(x[0, 0]), r"\(batch, length, units\)"),
        (lambda x: nn.RotaryEmbedding(5), "even"),
    ],
)
def test_attention_explains_what_does_not_fit(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call(np.ones((2, 4, 3, 5)))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embeddings_turn_pairs_of_features(interleaved):
    x, positions = np.random.normal(size=(2, 3, 4)), np.array([0, 1, 50], "int32")
    y = nn.RotaryEmbedding(4, 100, interleaved)(x, positions).asnumpy()
    first, second = ([0, 2], [1, 3]) if interleaved else ([0, 1], [2, 3])
    before, after = (z[..., first] + 1j * z[..., second] for z in (x.asnumpy(), y))
    assert_close(abs(after - before * onp.exp(1j * onp.outer([0, 1, 50], [1, 0.1]))).max(), 0.0)


def test_a_cache_gives_the_results_of_the_whole_sequence(hybridize):
    x, memory = np.random.normal(size=(2, 6, 8)), np.random.normal(size=(2, 3, 8))
    mask = np.array([[1] * 6, [0] + [1] * 5], "bool")
    layer = made(nn.TransformerDecoderLayer(8, 6, 2, rotary=nn.RotaryEmbedding(4)), x, memory)
    expected, cache = layer(x, memory, mask), nn.KVCache(6)
    layer.hybridize(hybridize)
    pieces = [layer(part, memory, mask, cache=cache) for part in np.split(x, [2, 3], 1)]
    assert_close(np.concatenate(pieces, 1), expected)
    with pytest.raises(IndexError, match="out of bounds"):
        layer(x[:, :1], memory, mask, cache=cache)
    assert cache.length == 6


@pytest.mark.parametrize("norm_first", [False, True])
def test_an_encoder_layer_is_its_equation(norm_first):
    x = np.random.normal(size=(2, 3, 8))
    options = {"activation": "silu", "gated": True, "norm": nn.RMSNorm, "norm_first": norm_first}
    layer = made(nn.TransformerEncoderLayer(8, 6, 2, **options), x)
    mlp, y = layer.feed_forward, x

    def swiglu(x):
        gate = npx.fully_connected(x, mlp.gate.weight.data(), flatten=False) + mlp.gate.bias.data()
        return mlp.contract(gate * npx.sigmoid(gate) * mlp.expand(x))

    for f, norm in ((layer.attention, layer.attention_norm), (swiglu, layer.feed_forward_norm)):
        y = y + f(norm(y)) if norm_first else norm(y + f(y))
    assert_close(layer(x), y)


def test_a_layer_serves_any_size_in_both_formats_and_quantizes(tmp_path):
    def inputs(batch, length):
        return np.random.normal(size=(batch, length, 16)), np.random.rand(batch, length) > 0.3

    small, large = inputs(2, 5), inputs(3, 9)
    options = {"causal": True, "num_kv_heads": 2, "rotary": nn.RotaryEmbedding(4), "gated": True}
    layer = made(
        nn.TransformerEncoderLayer(16, 24, 4, 0.1, "gelu_tanh", norm=nn.RMSNorm, **options), *small
    )
    expected = layer(*large)
    assert_close(reimported(layer, tmp_path, *small)(*large), expected)
    assert_close(layer(*large), expected)
    mx.onnx.export_block(layer, tmp_path / "m.onnx", *small, dynamic=[("n", "t", 16), ("n", "t")])
    assert_close(runtime(tmp_path / "m.onnx")(*(x.asnumpy() for x in large))[0], expected)
    masked = block_of(lambda self, x, mask: self.layer(x, mask))
    masked.layer = layer
    quantized = mx.quantization.quantize_net(masked, calib_data=[small, large], calib_mode="naive")
    assert sum(p.dtype == "int8" for p in quantized.collect_params().values()) == 7
    assert_close(quantized(*large), expected, 0.1)


# Slices at an array position


def test_a_slice_by_an_array_is_a_view_where_it_is_one_eagerly():
    def forward(self, x, i):
        x = x.copy()
        view, copied = x[i : i + 2], x[:, i : i + 1]
        i = i.copy()
        i += 1
        view *= 10
        copied *= 0
        x[i : i + x.shape[1], 0] += 1
        return x

    block, x, i = block_of(forward), np.arange(12).reshape(6, 2), np.array(1, "int32")
    expected = block(x, i)
    block.hybridize()
    assert block(x, i).tolist() == expected.tolist()


def test_a_loops_body_slices_by_bounds_from_outside():
    def forward(self, x, i):
        stop = i + 2
        return npx.foreach(lambda row, _: (row[i:stop], []), x, [])[0]

    block = block_of(forward)
    block.hybridize()
    assert block(np.arange(8).reshape(2, 4), np.array(1, "int64")).tolist() == [[1, 2], [5, 6]]


@pytest.mark.parametrize(
    "key", [lambda i: slice(0, i), lambda i: slice(i, 2 * i), lambda i: slice(i, i + 4, 2)]
)
def test_a_slice_of_unknown_size_is_refused(key):
    block = block_of(lambda self, x, i: x[key(i)])
    block.hybridize()
    with pytest.raises(TraceError, match="cannot tell the size"):
        block(np.ones(9), np.array(2, "int32"))


def test_a_slice_that_would_be_cut_short_raises(tmp_path):
    block, x = block_of(lambda self, x, i: x[i : i + 2]), np.arange(5)
    block.hybridize()
    mx.onnx.export_block(block, tmp_path / "m.onnx", x, np.array(0, "int64"))
    run = runtime(tmp_path / "m.onnx")
    assert block(x, np.array(-3, "int64")).tolist() == [2, 3]
    for start in (4, -2, -1, -6, 2**40):
        with pytest.raises(IndexError, match="out of bounds"):
            block(x, np.array(start, "int64"))
        with pytest.raises(Exception, match="a slice is out of bounds"):
            run(x.asnumpy(), onp.array(start))
