"""The layers and options that MXNet lacks."""

import copy
import math
import pickle

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nn, np, npx

from onnx_support import runtime
from support import assert_close, chain, reimported, scrambled


def test_a_model_of_them_serves_any_size_in_both_formats_and_quantizes(tmp_path):
    net = nn.HybridSequential(
        nn.WeightNorm(nn.Conv2D(8, 4, 2, "same", activation="silu")),
        nn.ReLU6(),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.SpectralNorm(nn.Conv2DTranspose(4, 3, 2, "same", activation="gelu"), axis=1),
        nn.Hardswish(),
        nn.DropPath(0.5),
        nn.AdaptiveAvgPool2D(3),
        nn.AdaptiveMaxPool2D((2, 1)),
        nn.GELU("tanh"),
        nn.Dense(3),
        nn.ReLU(),
    )
    net.initialize()
    small, large = np.random.normal(size=(2, 3, 6, 6)), np.random.normal(size=(3, 3, 9, 12))
    expected = scrambled(net, small)(large)
    assert_close(reimported(net, tmp_path, small)(large), expected)
    assert_close(net(large), expected)
    mx.onnx.export_block(net, tmp_path / "m.onnx", small, dynamic=[(None, 3, None, None)])
    assert_close(runtime(tmp_path / "m.onnx")(large.asnumpy())[0], expected)
    quantized = mx.quantization.quantize_net(net, calib_data=[large], calib_mode="naive")
    assert sum(p.dtype == "int8" for p in quantized.collect_params().values()) == 2
    assert_close(quantized(large), expected, 0.1)


@pytest.mark.parametrize("size", [1, 6, 7])
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"), [(3, 1, 2), (4, 1, 1), (3, 2, 1), (2, 3, 1), (1, 2, 1)]
)
def test_same_padding_is_tensorflows(size, kernel, stride, dilation):
    x, count = np.random.normal(size=(1, size, 2)), math.ceil(size / stride)
    layer = chain(nn.Conv1D(3, kernel, stride, "same", dilation, layout="NWC", use_bias=False))
    plain = nn.Conv1D(3, kernel, stride, "valid", dilation, layout="NWC", use_bias=False)
    plain.share_parameters(layer[0].params)
    total = max((count - 1) * stride + dilation * (kernel - 1) + 1 - size, 0)
    found = layer(x)
    assert found.shape == (1, count, 3)
    assert_close(found, plain(np.pad(x, [(0, 0), (total // 2, total - total // 2), (0, 0)])))

    # A transposed convolution is the gradient of that of the larger size.
    back = nn.Conv1DTranspose(2, kernel, stride, "same", 0, dilation, layout="NWC", use_bias=False)
    back.share_parameters(layer[0].params)
    whole = np.ones((1, count * stride, 2))
    whole.attach_grad()
    with autograd.record():
        y = layer(whole)
    y.backward(found)
    assert_close(back(found), whole.grad)


def test_pooling_takes_same_padding_where_it_is_even():
    x = np.random.normal(size=(1, 2, 5, 4))
    assert_close(nn.MaxPool2D(3, 1, "same")(x), nn.MaxPool2D(3, 1, 1)(x))
    for make in (
        lambda: nn.AvgPool2D(2, 1, "same"),
        lambda: nn.DeformableConvolution(1, 3, 2, "same"),
    ):
        with pytest.raises(ValueError, match="odd window at a stride of 1"):
            make()


def test_drop_path_keeps_or_drops_whole_samples():
    x = np.ones((200, 3, 2))
    assert nn.DropPath(0.75)(x).min() == 1
    with autograd.train_mode():
        y = nn.DropPath(0.75)(x).reshape(200, -1)
    assert np.unique(y, axis=0).tolist() == [[0] * 6, [4] * 6]


def test_weight_norm_starts_as_its_layer_and_learns_lengths_apart(capsys):
    dense, x = nn.Dense(3), np.random.normal(size=(4, 5))
    net = chain(nn.WeightNorm(dense))
    with autograd.record():
        y = net(x)
        loss = np.square(y - 1).sum()
    loss.backward()
    assert_close(y, dense(x))
    assert_close((dense.weight.grad() * dense.weight.data()).sum(1), onp.zeros(3))
    assert net[0].magnitude.grad().all()
    net.summary(x)
    assert "Total params: 21" in capsys.readouterr().out
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        twin[0].layer.weight.data()[:] *= 7
        assert_close(twin(x), y)


def test_spectral_norm_follows_the_largest_singular_value(hybridize):
    dense, x = nn.Dense(2, use_bias=False), np.eye(2)
    net = chain(nn.SpectralNorm(dense, num_iterations=4))
    net.hybridize(hybridize)
    net(x)
    dense.weight.set_data(np.array([[4, 0], [0, 1]]))
    net[0].u.set_data(np.array([0.6, 0.8]))
    assert net(x).max() > 1.5  # predicting leaves the estimate alone
    with autograd.record():
        loss = (net(x) + net(x)).sum()
    loss.backward()
    assert_close(net(x), [[1, 0], [0, 0.25]])
    assert_close(dense.weight.grad(), [[-0.125, 0.5], [0.5, 0.5]], 1e-4)


def test_a_padding_index_starts_at_zero_and_gets_no_gradient(hybridize):
    net = chain(nn.Embedding(4, 2, padding_idx=-1))
    net.hybridize(hybridize)
    with autograd.record():
        y = net(np.array([1, 3, 1], "int32"))
    y.backward()
    assert y.any(1).tolist() == [True, False, True]
    assert net[0].weight.grad()[:, 0].tolist() == [0, 2, 0, 0]


@pytest.mark.filterwarnings("error")
def test_cross_entropy_ignores_and_smooths_labels(hybridize):
    loss = gluon.loss.SoftmaxCrossEntropyLoss(ignore_index=-100, label_smoothing=0.2)
    loss.hybridize(hybridize)
    pred, label = np.random.normal(size=(3, 2, 4)), np.array([[1, 3], [-100, 2], [-100, -100]])
    pred.attach_grad()
    with autograd.record():
        found = loss(pred, label)
    found.backward()
    each = -((0.8 * npx.one_hot(label, 4) + 0.05) * npx.log_softmax(pred)).sum(-1).asnumpy()
    assert_close(found, [each[0].mean(), each[1, 1], 0])
    assert pred.grad.any(-1).tolist() == (label >= 0).tolist()
    assert_close(loss(pred[:, 1], label[:, 1]), [each[0, 1], each[1, 1], 0])


def test_a_spectrum_leaves_blocks_loops_and_files_and_is_no_array(tmp_path):
    x, block = np.random.normal(size=(2, 6)), nn.HybridLambda(np.fft.rfft)
    block.hybridize()
    assert_close(abs(block(x).asnumpy() - onp.fft.rfft(x.asnumpy())).max(), 0.0)
    assert_close(npx.foreach(lambda row, _: (block(row), []), x, [])[0].imag, block(x).imag)
    assert_close(reimported(block, tmp_path, x)(x)["imag"], block(x).imag)
    with pytest.raises(TypeError, match=r"use abs\(s\)"):
        np.abs(block(x))
    silence = np.zeros(4)
    silence.attach_grad()
    with autograd.record():
        y = abs(np.fft.rfft(silence))
    y.backward()
    assert silence.grad.tolist() == [0] * 4


@pytest.mark.parametrize(
    ("call", "ours"),
    [
        (lambda x: x.sum(dim=0), "axis="),
        (lambda x: x.mean(0, keepdim=True), "keepdims="),
        (lambda x: np.concatenate([x, x], dim=0), "axis="),
        (lambda x: np.linalg.norm(x, dim=0), "axis="),
        (lambda x: npx.softmax(x, dim=-1), "axis="),
        (lambda x: npx.attention(x, x, x, is_causal=True), "causal="),
        (lambda x: nn.Dense(3, bias=False), "use_bias="),
        (lambda x: nn.Conv2D(3, 3, stride=2), "strides="),
        (lambda x: nn.LayerNorm(eps=1e-6), "epsilon="),
        (lambda x: gluon.rnn.LSTM(3, batch_first=True), 'layout="NTC"'),
        (lambda x: mx.optimizer.AdamW(weight_decay=0.1), "wd="),
        (lambda x: mx.optimizer.Adam(betas=(0.9, 0.99)), "beta1= and beta2="),
        (lambda x: mx.optimizer.RMSProp(eps=1e-6), "epsilon="),
        (lambda x: gluon.Trainer([], "sgd", {"lr": 0.1}), "learning_rate="),
        (lambda x: gluon.Trainer([], "sgd", lr=0.1), 'optimizer_params={"learning_rate"'),
        (lambda x: gluon.data.DataLoader([1], 1, drop_last=True), 'last_batch="discard"'),
    ],
)
def test_a_keyword_of_pytorchs_gets_an_error_that_names_ours(call, ours):
    with pytest.raises(TypeError, match=f"PyTorch's spelling; write {ours}"):
        call(np.ones((2, 2)))


def test_other_keywords_keep_pythons_error_and_functions_still_pickle():
    with pytest.raises(TypeError, match="unexpected keyword argument 'bias'"):
        np.sum(np.ones(2), bias=1)
    assert pickle.loads(pickle.dumps(np.concatenate)) is np.concatenate
