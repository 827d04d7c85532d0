"""One compiled graph serves every size, and gives the reference result at each."""

import itertools
from contextlib import contextmanager
from unittest import mock

import pytest

import minigluon as mx
from minigluon import autograd, debug, nn, np, npx
from minigluon.backends.cpu.runtime.program import Program
from minigluon.compiler import versions
from minigluon.gluon import rnn

from guard_pages import guard_pages
from support import arrays_in, assert_close, block_of, chain, reimported, scrambled

# Around the lanes, tiles and panels of every target, and primes.
LENGTHS = [9, 12, 2, 3, 4, 5, 6, 7, 8, 11, 13, 15, 16, 17, 31, 32, 33, 63, 64, 65, 97]
BATCHES = [3, 2, 5, 2, 7, 4, 6]


def sequences(*features):
    return [[(b, t, *features)] for b, t in zip(itertools.cycle(BATCHES), LENGTHS)]


def images(channels, least=5):
    sides = [side for side in LENGTHS if least <= side < 40]
    triples = zip(itertools.cycle(BATCHES), sides, sides[2:] + sides[:2])
    return [[(batch, channels, height, width)] for batch, height, width in triples]


@contextmanager
def counting_programs():
    with mock.patch.object(Program, "__init__", autospec=True, side_effect=Program.__init__) as spy:
        yield spy


def observe(net, arrays, training):
    """The results, and in training the gradients."""
    mx.random.seed(0)
    arrays = [x.copy() for x in arrays]
    floats = [x for x in arrays if x.dtype == "float32"] * training
    for x in floats:
        x.attach_grad()
    with autograd.record() if training else autograd.pause():
        results = arrays_in(net(*arrays))
        loss = sum(np.sin(y).sum() for y in results)
    if training:
        loss.backward()
    params = [p for p in net.collect_params().values() if training and p.grad_req != "null"]
    return [x.asnumpy() for x in (*results, *(x.grad for x in floats), *(p.grad() for p in params))]


def drawn(shapes):
    return [np.random.normal(size=shape) for shape in shapes]


def check(net, calls, training, draw=drawn, tolerance=1e-3, hybridize=True):
    """Every call agrees with the reference, and after the second none builds a program."""
    with guard_pages(), counting_programs() as built:
        expected = []
        net.hybridize(False)
        with debug.reference():
            given = [draw(shapes) for shapes in calls]
            expected = [observe(net, arrays, training) for arrays in given]
        net.hybridize(hybridize)
        for number, (arrays, wanted) in enumerate(zip(given, expected, strict=True)):
            built.reset_mock()
            for found, array in zip(observe(net, arrays, training), wanted, strict=True):
                assert_close(found, array, tolerance)
            assert number < 2 or not built.called, (calls[number], debug.retraces(net))


def attend(self, x):
    batch, length, width = x.shape
    parts = np.split(self.qkv(self.norm(x)), 3, -1)
    q, k, v = (part.reshape(batch, length, 2, -1).transpose(0, 2, 1, 3) for part in parts)
    scores = np.where(np.tril(np.ones((length, length))) > 0, q @ k.mT / 3, -1e9)
    mixed = self.drop(npx.softmax(scores)) @ v
    return (
        x + mixed.transpose(0, 2, 1, 3).reshape(batch, length, width) + np.arange(length)[:, None]
    )


def conv(*arguments, **options):
    return chain(
        nn.Conv2D(*arguments, use_bias=False, **options), nn.BatchNorm(), nn.Activation("tanh")
    )


def upscale(self, x):
    batch, _, height, width = x.shape
    y = self.up(self.down(x))[:, :, :height, :width] + x
    y = y.reshape(batch, 2, 2, 2, height, width).transpose(0, 1, 4, 2, 5, 3)
    return y.reshape(batch, 2, 2 * height, 2 * width)


def accumulate(self, x):
    def step(row, state):
        state = np.tanh(self.dense(row) + state)
        return npx.cond(lambda s: s.sum() > 0, lambda s: s * 2, lambda s: -s, [state]), state

    return npx.foreach(step, x, np.zeros((x.shape[1], 5)))


MODELS = {
    "attention": lambda: (
        block_of(
            attend, norm=nn.LayerNorm(), qkv=nn.Dense(48, flatten=False), drop=nn.Dropout(0.2)
        ),
        sequences(16),
    ),
    "products": lambda: (block_of(lambda self, x: (x @ x.mT / 9, x.mT @ x / 9)), sequences(9)),
    "reductions": lambda: (
        block_of(lambda self, x: (x.mean(), x.max(1), x.var((0, 2)), npx.log_softmax(x, axis=1))),
        sequences(5),
    ),
    "transposes": lambda: (
        block_of(lambda self, x: (x.T.reshape(-1) * 2, np.concatenate([x, x[::-1, ::2]], 1))),
        sequences(10),
    ),
    "winograd": lambda: (chain(conv(32, 3, padding=1), conv(16, 3)), images(32)),
    "strided": lambda: (chain(conv(8, 5, 2, 2), conv(20, 1, 2), nn.GlobalAvgPool2D()), images(3)),
    "depthwise": lambda: (chain(conv(16, 1), conv(16, 3, 2, 1, groups=16)), images(4)),
    "wide": lambda: (conv(20, 2, 2), [[(2, 3, 30, n)] for n in (50, 61, *range(2, 56, 3))]),
    "grouped": lambda: (conv(6, (3, 2), padding=2, dilation=2, groups=2), images(4)),
    "pooling": lambda: (
        chain(nn.MaxPool2D(3, 2, 1), nn.AvgPool2D(2, 2, ceil_mode=True), nn.GlobalMaxPool2D()),
        images(12),
    ),
    "upscaler": lambda: (
        block_of(upscale, down=nn.Conv2D(6, 3, 2, 1), up=nn.Conv2DTranspose(8, 4, 2, 1)),
        images(8),
    ),
    "lstm": lambda: (chain(rnn.LSTM(12, 2, bidirectional=True, layout="NTC")), sequences(7)),
    "gru": lambda: (chain(rnn.GRU(9)), sequences(7)),
    "loop": lambda: (block_of(accumulate, dense=nn.Dense(5)), sequences(3)),
}


def built(name):
    net, calls = MODELS[name]()
    with debug.reference():
        return scrambled(net, *drawn(calls[0])), calls


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_block_is_compiled_once(name, training):
    check(*built(name), training)


@pytest.mark.parametrize("name", ["attention", "strided", "lstm"])
def test_an_imported_block_is_compiled_once(name, tmp_path):
    net, calls = built(name)
    check(reimported(net, tmp_path, *drawn(calls[0])), calls, training=False)


@pytest.mark.parametrize("name", ["attention", "winograd", "strided", "depthwise"])
def test_an_int8_block_is_compiled_once(name):
    net, calls = built(name)
    quantized = mx.quantization.quantize_net(net, calib_data=drawn(calls[0]), calib_mode="naive")
    check(quantized, calls, training=False, tolerance=0.03)


@pytest.mark.parametrize("name", ["attention", "winograd"])
def test_a_bfloat16_block_is_compiled_once(name):
    net, calls = built(name)
    check(
        mx.amp.convert_hybrid_block(net, drawn(calls[0]), "bfloat16"), calls, False, tolerance=0.03
    )


def test_a_graph_network_takes_any_numbers_of_nodes_and_edges():
    def forward(self, x, source, target):
        messages = self.dense(x)[source]
        return npx.index_add(np.zeros((x.shape[0], 6)), target[None], messages)

    def draw(counts):
        ends = np.random.randint(0, counts[0], (2, counts[1]))
        return [np.random.normal(size=(counts[0], 4)), ends[0], ends[1]]

    net = block_of(forward, dense=nn.Dense(6, in_units=4))
    check(net, list(zip(LENGTHS, LENGTHS[::-1], strict=True)), True, draw)


@pytest.mark.parametrize("training", [False, True])
def test_eager_operators_are_compiled_once(training):
    net = chain(
        conv(16, 3, padding=1), nn.MaxPool2D(), nn.Conv2DTranspose(8, 2, 2), nn.LayerNorm(1)
    )
    calls = [[(batch, 16, height + 30, width + 30)] for [(batch, _, height, width)] in images(16)]
    check(scrambled(net, *drawn(calls[0])), calls[:6], training, hybridize=False)


def filter_rows(self, x):
    """Two masks, with layers, draws and running statistics before, between and after them."""
    y = self.drop(self.first(x))
    keep = x[:, 0] > 0
    rows = self.norm(self.second(y[keep])) + x[keep].mean(1, keepdims=True)
    return self.drop(rows) / rows.shape[0], np.nonzero(x > 1)[0] * 0.5


@pytest.mark.parametrize("training", [False, True])
def test_sizes_from_the_data_are_compiled_once(training):
    layers = {"first": nn.Dense(6), "second": nn.Dense(3), "norm": nn.BatchNorm(epsilon=0.1)}
    net = scrambled(block_of(filter_rows, drop=nn.Dropout(0.3), **layers), np.ones((9, 4)))
    check(net, [[(rows + 25, 4)] for rows in LENGTHS], training)


def test_python_may_branch_on_a_size_from_the_data():
    def forward(self, x):
        found = x[x + 0 * np.random.uniform() > 0]
        self.calls.data()[...] += 1
        return found.max() + np.random.uniform() if found.size else x.sum()

    calls = [[1, 2, -3], [-1, -2, -3], [4, -5, -6], [1, 2, 3], [-7, -8, -9], [3, 5, -1]]
    outcomes = []
    for hybridize in (False, True):
        net = block_of(forward, calls=nn.Parameter(shape=(1,), grad_req="null", init="zeros"))
        net.hybridize(hybridize)
        mx.random.seed(1)
        outcomes.append([*(net(np.array(x)).item() for x in calls), net.calls.data().item()])
    assert_close(*outcomes)
    assert outcomes[1][-1] == len(calls)
    assert "the data gave a result of shape (0,)" in debug.retraces(net).rows[1][2]


def test_an_image_size_that_stays_gets_a_program_of_its_own(monkeypatch):
    monkeypatch.setattr(versions, "_WORK_TO_SPECIALIZE", 100_000)
    net, _ = built("depthwise")
    inputs = [np.random.normal(size=(2, 4, side, side)) for side in (9, 20, 21)]
    expected = list(map(net, inputs))
    net.hybridize()
    with counting_programs() as programs:
        for order, count in (([0] + [1, 2] * 50, 2), ([1] * 100, 3), ([2, 1] * 50, 3)):
            for number in order:
                assert_close(net(inputs[number]), expected[number])
            assert programs.call_count == count


@pytest.mark.parametrize("hybridize", [False, True])
def test_an_empty_batch_gives_batch_norm_zero_gradients(hybridize):
    net = chain(nn.BatchNorm(in_channels=3))
    net.hybridize(hybridize)
    *_, dgamma, dbeta = observe(net, [np.ones((0, 3, 4))], training=True)
    assert [dgamma.tolist(), dbeta.tolist()] == [[0] * 3] * 2
