"""Layers, losses, models and functions that are given sizes need no trace after the second."""

# ruff: noqa: E501 (tables, a row to a line)

import numpy as onp
import pytest
from retracing import interpreted, later_builds

import minigluon as mx
from minigluon import amp, debug, nn, np, npx
from minigluon.compat.v1.namespace import view
from minigluon.gluon import loss, rnn
from minigluon.gluon.data.vision import transforms

from support import block_of

# Each size overtakes the others and the fixed sizes, and is both odd and even.
SIZES = [
    dict(zip("nthw", sizes, strict=True))
    for sizes in [(3, 6, 7, 9), (4, 4, 8, 8), (2, 13, 17, 6), (12, 3, 6, 15), (8, 8, 9, 8)]
]
SHAPES = {
    "v": "(n,)",
    "a": "(n, 4)",
    "b": "(n, 4)",
    "s": "(n, t, 4)",
    "line": "(n, 4, w)",
    "x": "(n, 4, h, w)",
    "video": "(n, 8, t, h, w)",
    "image": "(h, w, 3)",
    "photo": "(n, 3, h + 26, w + 26)",
}
NAMES = {"mx": mx, "nd": mx.nd, "np": np, "npx": npx, "nn": nn, "loss": loss, "rnn": rnn}
NAMES |= {"T": transforms, "P": mx.probability, "zoo": mx.gluon.model_zoo}
NAMES |= {"v1": view("minigluon").gluon}

# A block, if any, and an expression in it (`f`), the operands, and the sizes of those.
LAYERS = """
nn.Dense(5, 'relu'), nn.Dropout(0.3), nn.PReLU(), nn.ELU(), nn.SELU(), nn.GELU(), nn.Swish() => f(a)
nn.Dense(5, flatten=False), nn.Dropout(0.3, (1,)), nn.Flatten(), nn.LayerNorm() => f(s)
nn.Embedding(9, 5) => f(s[..., 0] * 9)
nn.BatchNorm(), nn.BatchNormReLU(), nn.SyncBatchNorm(), nn.GroupNorm(2), nn.InstanceNorm() => f(x)
nn.Conv1D(5, 3, 2), nn.Conv1DTranspose(5, 3, 2, 1, 1), nn.PixelShuffle1D(2) => f(line)
nn.MaxPool1D(), nn.AvgPool1D(3, 2, 1, count_include_pad=False), nn.GlobalMaxPool1D() => f(line)
nn.Conv2D(6, 3, 2, 1, groups=2), nn.Conv2DTranspose(5, 3, 2), nn.PixelShuffle2D(2) => f(x)
nn.MaxPool2D(3, 2, ceil_mode=True), nn.GlobalAvgPool2D(), nn.ReflectionPad2D(2) => f(x)
nn.DeformableConvolution(3, 3, padding=1), nn.ModulatedDeformableConvolution(3, 3, 2) => f(x)
nn.Conv2D(5, 3, layout='NHWC'), nn.AvgPool2D(layout='NHWC') => f(image[None])
nn.Conv3D(2, 2), nn.Conv3DTranspose(2, 2, 2), nn.PixelShuffle3D(2) => f(video)
nn.MaxPool3D(), nn.AvgPool3D(), nn.GlobalAvgPool3D() => f(video)
rnn.RNN(5), rnn.GRU(5, 2, dropout=0.2), rnn.LSTM(5, 1, 'NTC', 0, True, projection_size=3) => f(s)
rnn.LSTM(5, layout='NTC') => f(s, f.begin_state(n))
rnn.LSTM(5, layout='NTC', use_sequence_length=True) => f(s, f.begin_state(n), np.ceil(v * t))
rnn.RNNCell(5), rnn.GRUCell(5), rnn.LSTMCell(5), rnn.LSTMPCell(5, 3) => f(a, f.begin_state(n))
rnn.LSTMCell(5) => npx.foreach(f, s, f.begin_state(t))
rnn.ResidualCell(rnn.GRUCell(4)), rnn.ZoneoutCell(rnn.GRUCell(4), 0.2, 0.2) => f.unroll(2, [a, b])
rnn.VariationalDropoutCell(rnn.GRUCell(4), 0.2, 0.2, 0.2), rnn.DropoutCell(0.2) => f.unroll(2, [a, b])
rnn.BidirectionalCell(rnn.GRUCell(3), rnn.LSTMCell(3)) => f.unroll(2, [a, b], valid_length=(v > 0.5) + 1)
rnn.Conv1DLSTMCell((2, 2), 3, 1, 3), rnn.Conv1DGRUCell((2, 2), 3, 1, 3) => f.unroll(2, [a.reshape(n, 2, 2)] * 2)
loss.L1Loss(), loss.L2Loss(), loss.HuberLoss(), loss.HingeLoss(), loss.SquaredHingeLoss() => f(s, s * s, v[:, None, None])
loss.LogisticLoss(), loss.SigmoidBCELoss(), loss.KLDivLoss(False), loss.PoissonNLLLoss(compute_full=True) => f(s, s * s)
loss.L2Loss(batch_axis=1), loss.SoftmaxCELoss(sparse_label=False) => f(s, s * s), f(a, b)
loss.SoftmaxCELoss() => f(s, s[..., 0] * 4), f(a, v * 4), f(a, v[:, None] * 4), f(a @ b.T, np.arange(n))
loss.SoftmaxCELoss(1) => f(x, x[:, 0] * 4), f(x, x[:, :1] * 4)
loss.CTCLoss() => f(s, np.floor(a[:, :1] * 3)), f(s, np.zeros((n, t)), v * 0 + t, v * 0 + 1)
loss.TripletLoss() => f(a, b, a * b)
loss.CosineEmbeddingLoss() => f(a, b, np.sign(v - 0.5))
loss.SDMLLoss() => f(a, b)
T.ToTensor(), T.Resize(5), T.Resize(5, True), T.CenterCrop(8), T.CropResize(1, 1, 4, 4, 7) => f(image)
T.RandomCrop(8, 1), T.RandomResizedCrop(5), T.RandomFlipLeftRight(), T.RandomGray() => f(image)
T.RandomColorJitter(0.1, 0.1, 0.1, 0.1), T.RandomLighting(0.1) => f(image.detach())
T.Normalize((0, 1, 2), 2) => f(photo)
v1.nn.Dense(5, 'relu'), v1.nn.Conv1D(5, 2), v1.nn.BatchNorm(), v1.nn.AvgPool1D() => f(a.reshape(n, 2, 2))
v1.nn.Conv2D(5, 3), v1.nn.GlobalAvgPool2D(), v1.nn.HybridLambda(lambda F, x: F.reshape(x, (0, 0, -1))) => f(x)
v1.rnn.LSTM(5), v1.nn.HybridLambda(lambda F, x: F.broadcast_mul(x, F.mean(x, 1, True))) => f(s)
v1.rnn.GRUCell(5) => f.unroll(2, nd.stack(a, b, axis=1), merge_outputs=True)
v1.loss.L2Loss(), v1.loss.SoftmaxCrossEntropyLoss(sparse_label=False) => f(a, b)
zoo.text.BERTClassifier(zoo.text.BERTEncoder(9, 8, 12, 1, 2, 16)) => f(s[..., 0] * 9, s[..., 1] * 2, v * t + 1)
zoo.vision.get_model('mobilenetv2_0.25', classes=3) => f(photo)
"""
FUNCTIONS = """
np.zeros((n, t)) + np.ones(t) + np.full((n, 1), t) + np.eye(n, t) + np.tri(n, t, 1) + s[..., 0]
np.identity(n) @ a, np.arange(1, t, 2) * s[0, 1::2, 0], np.linspace(0, 1, n) * v, np.logspace(0, 1, n) * v
np.indices((h, w)) * x[0, 0], np.meshgrid(np.arange(h), np.arange(w)), np.empty((n, 0))
np.tile(a, (t, 1)) + s.sum(), np.repeat(a, t, 0), np.broadcast_to(a[:, None], (n, t, 4)), np.roll(s, t // 2, 1)
s[:, : t // 2], s[:, t - 1], s[:, -t:], s[:, 1:] - s[:, :-1], s[:, ::-1], np.split(s, [t // 2], 1)
s[np.arange(n), (v * t).astype('int32')], np.take(s, t - 1, 1), np.take_along_axis(s, s.argsort(1), 1)
s / t, s * t**-0.5, t - s, s**n, s > 1 / t, np.maximum(s, 1 / t), np.clip(s * 9, 1, t), np.where(s > 0.5, s, t)
np.pad(x, ((0, 0), (0, 0), (0, h), (w, 1))), np.pad(s, ((0, 0), (t - 1, 0), (0, 0)), 'reflect')
np.triu(s @ s.mT, t - 2), np.diag(v), np.trace(a @ b.T), np.diagonal(x, 1, 2, 3), np.resize(a, (n, 2))
np.einsum('nqc,nkc->nqk', s, s), np.einsum('nchw,nc->nhw', x, a), np.tensordot(s, a, (0, 0)), np.dot(s, a.T)
np.median(s, 1), np.quantile(s, 0.3, 1), np.std(s, 1, ddof=1), np.average(s, 0, v), np.linalg.norm(x, axis=(2, 3))
np.insert(s, 0, 1, 1), np.insert(s, t, a, 1), np.insert(a, -1, b[:2], 0), np.insert(v, 1, [2, 3]), np.delete(s, -1, 1), np.delete(a, 2)
np.sort(s, 1), np.cumsum(s, 1), np.prod(s, 1), np.diff(s, axis=1), np.flip(s, 1), np.array_split(s, 2, 1)
np.linalg.solve(a @ a.T + np.eye(n), b), np.linalg.cholesky(a @ a.T + np.eye(n)), np.linalg.slogdet(np.diag(v))
np.random.normal(size=(n, 4)) * a, np.random.uniform(0, t, (n, t)) + s[..., 0], np.random.randint(0, t, (n,))
np.random.rand(n, 4) * a, np.random.randn(n, 4), np.random.choice(n, n), np.random.normal(a, b, (t, n, 4)) + s.sum()
npx.random.bernoulli(0.5, size=(n, 4)) * a, npx.random.normal_n(a, b, batch_shape=(n,))
npx.one_hot(v * n, n), npx.topk(s, 1, t // 2, 'both'), npx.pick(s, a * t, 1), npx.softmax(s, temperature=t**0.5)
npx.softmax(s[..., 0], (v * t + 1).astype('int32'), use_length=True), npx.masked_softmax(s, s > 0.2, 1)
npx.reshape(x, (-2, -2, -5)), npx.reshape(x, (-5, h, -1)), npx.slice(s, (0, 1), (n, t)), npx.shape_array(x)
npx.arange_like(s, axis=1), npx.arange_like(s, repeat=2), npx.broadcast_like(a[:, None], s), npx.add_n(s, s)
npx.sequence_mask(s, v * t, True, axis=1), npx.sequence_last(s), npx.sequence_reverse(s, s[0, :, 0] * n + 1, True)
npx.pooling(x, kernel=(h, w), pool_type='avg'), npx.pooling(x, global_pool=True), npx.multibox_prior(x, (0.5,), (1, 2))
npx.box_iou(a, s[0]), npx.box_nms(np.concatenate([s, s], -1)), npx.box_decode(s, s[:1])
npx.roi_pooling(x, np.concatenate([s[0, :, :1] * 0, s[0] * 5], 1), (2, 2), 1)
nd.contrib.ROIAlign(x, nd.concat(s[0, :, :1] * 0, s[0] * 5), (2, 2), 1)
nd.Reshape(x, (0, -3, -2)), nd.Reshape(x, (0, -4, 2, -1, 0, 0)), nd.reshape(x, (n, -1, w)), nd.Reshape(x, (-1, 0), True)
nd.slice_axis(s, 1, 1, t), nd.slice_like(x, x[:, :, 1:]), nd.broadcast_axis(a[:, None], 1, t), nd.tile(a, (n, 1))
nd.zeros((n, 4)) + a, nd.ones(n), nd.full((n, 4), n), nd.arange(n), nd.eye(n), nd.random.normal(shape=(n, 4))
nd.UpSampling(x, scale=2, sample_type='nearest'), nd.space_to_depth(nd.tile(x, (2, 2)), 2), nd.depth_to_space(x, 2)
nd.contrib.BilinearResize2D(x, height=2 * h, width=w + 1), nd.contrib.BilinearResize2D(x, height=5, width=5)
nd.contrib.BilinearResize2D(x, scale_height=1.3, scale_width=0.5), nd.contrib.BilinearResize2D(x[:, :, 1:], x, mode='like')
nd.contrib.AdaptiveAvgPooling2D(x, 1), nd.contrib.AdaptiveAvgPooling2D(nd.tile(x, (3, 2)), (3, 2)), nd.Crop(x, x[:, :, 2:], center_crop=True)
nd.BilinearSampler(x, nd.GridGenerator(x[:, :2], 'warp')), nd.GridGenerator(nd.concat(a, b)[:, :6], 'affine', (h, w))
nd.pad(x, 'edge', (0, 0, 0, 0, 1, 2, 2, 1)), nd.LRN(x, nsize=3), nd.L2Normalization(x), nd.contrib.div_sqrt_dim(line)
nd.SoftmaxOutput(a, v * 4, normalization='batch'), nd.MakeLoss(s, normalization='batch'), nd.batch_dot(s, s, True)
mx.image.imresize(image, 2 * w, h), mx.image.resize_short(image, 5), mx.image.center_crop(image, (4, 4))[0]
P.Normal(a, b).sample(), P.Normal(a, b).sample((n, n, 4)), P.Normal(a, b).sample_n(n), P.Laplace(a, b).log_prob(a * b)
P.kl_divergence(P.Normal(a, b), P.Normal(0, 1)), P.Independent(P.Bernoulli(s), 2).log_prob(s > 0.5)
P.Gamma(a, b).sample(), P.Beta(a, b).entropy(), P.StudentT(a + 2).sample(), P.Uniform(-a, b).broadcast_to((n, n, 4)).mean
P.Categorical(4, logit=s).sample(), P.Categorical(t, logit=s[..., 0]).log_prob(np.floor(v * t)), P.Dirichlet(s).sample()
P.OneHotCategorical(4, logit=a).enumerate_support(), P.Multinomial(4, logit=a, total_count=3).sample(), P.Poisson(a).sample()
P.RelaxedOneHotCategorical(0.5, 4, logit=s).sample(), P.MultivariateNormal(a, cov=np.eye(4)).log_prob(b)
P.MultivariateNormal(v, cov=a @ a.T + np.eye(n)).sample(), P.TransformedDistribution(P.Normal(a, b), P.ExpTransform()).log_prob(b)
"""
ROWS = [
    (number, *line.split(" => "))
    for line in LAYERS.strip().splitlines()
    for number in range(len(eval(f"[{line.split(' => ')[0]}]", NAMES)))
] + [(0, "None", line) for line in FUNCTIONS.strip().splitlines()]


def prepared(layer, source):
    """A block that evaluates `source`, and its operands at each of the sizes."""
    used = compile(source, "<row>", "eval").co_names
    names = [name for name in SHAPES if name in used]

    def forward(self, *arrays):
        known = dict(zip(names, arrays, strict=True))
        for name, x in zip(names, arrays, strict=True):
            known |= dict(zip(SHAPES[name].strip("()").split(", "), x.shape, strict=True))
        return eval(source, NAMES | known | {"f": self.layer})

    rng = onp.random.default_rng(0)
    calls = [
        [rng.uniform(0.05, 0.95, eval(SHAPES[name], dict(sizes))).astype("f") for name in names]
        for sizes in SIZES
    ]
    block = block_of(forward, layer=layer)
    with debug.reference():
        block(*map(np.array, calls[0]))
    return block, calls


def expect_no_later_builds(block, calls):
    with interpreted():
        builds = later_builds(block, calls, 1e-3, wanted=[True] * len(calls[0]), training=True)
    assert builds == [], debug.retraces(block)


@pytest.mark.parametrize(("number", "layers", "source"), ROWS)
def test_later_sizes_are_not_traced(number, layers, source):
    expect_no_later_builds(*prepared(eval(f"[{layers}]", NAMES)[number], source))


@pytest.mark.filterwarnings("ignore:there is no .* dot product")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_later_sizes_are_not_traced_under_amp(dtype):
    amp.init(dtype)
    try:
        expect_no_later_builds(*prepared(nn.Conv2D(5, 3), "npx.softmax(f(x) @ f(x).mT)"))
    finally:
        amp.reset()
