"""Whole models on a GPU: they learn what they do on the CPU, and their steps replay as graphs."""

from collections import Counter

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, cli, debug, gluon, nn, np, npx
from minigluon.core.registry import GPUS
from minigluon.model_zoo import text

from support import assert_close, block_of, chain


def cnn():
    first = nn.Conv2D(4, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(3, 2)
    last = nn.Conv2D(8, 1), nn.GlobalAvgPool2D(), nn.Dropout(0.2), nn.Dense(3)
    return chain(*first, *last), lambda rng, n: rng.standard_normal((n, 3, 8, 8), "float32")


def recurrent():
    def forward(self, tokens):
        return self.out(self.lstm(self.table(tokens)).mean(1))

    lstm = gluon.rnn.LSTM(8, layout="NTC", bidirectional=True)
    net = block_of(forward, table=nn.Embedding(11, 6), lstm=lstm, out=nn.Dense(3))
    return net, lambda rng, n: rng.integers(0, 11, (n, 5)).astype("int32")


def attention():
    def forward(self, x):
        q, k, v = np.split(self.project(self.norm(x)), 3, -1)
        return self.out(np.tanh(npx.softmax(q @ k.mT / 2) @ v))

    project = nn.Dense(12, flatten=False)
    net = block_of(forward, norm=nn.LayerNorm(), project=project, out=nn.Dense(3))
    return net, lambda rng, n: rng.standard_normal((n, 5, 4), "float32")


class Training:
    def __init__(self, model, devices, hybridize=True, optimizer="sgd"):
        mx.random.seed(0)
        (self.net, self.draw), self.devices = model(), devices
        self.net.initialize(mx.init.Xavier(), devices, force_reinit=True)
        self.loss, self.rng = gluon.loss.SoftmaxCrossEntropyLoss(), onp.random.default_rng(0)
        for block in (self.net, self.loss):
            block.hybridize(hybridize)
        settings = {"learning_rate": 0.1} | ({"momentum": 0.9} if optimizer == "sgd" else {})
        self.trainer = gluon.Trainer(self.net.collect_params(), optimizer, settings)

    def batch(self, size=4):
        data = self.draw(self.rng, size), self.rng.integers(0, 3, size).astype("float32")
        return [*zip(*(gluon.utils.split_and_load(x, self.devices) for x in data), strict=True)]

    def step(self, batch):
        with autograd.record():
            losses = [self.loss(self.net(x), y) for x, y in batch]
        autograd.backward(losses)
        self.trainer.step(sum(map(len, losses)))
        return losses

    def run(self, sizes=(4, 4, 4, 6, 2, 8, 8, 8)):
        losses = [x.asnumpy() for size in sizes for x in self.step(self.batch(size))]
        results = [self.net(x).asnumpy() for x, _ in self.batch()]
        return onp.concatenate([*losses, *map(onp.ravel, results)])


MODELS = pytest.mark.parametrize("model", [cnn, recurrent, attention])


@MODELS
def test_a_model_learns_what_it_does_on_the_cpu_and_repeats_it(model, gpu, hybridize):
    with debug.reference():
        expected = Training(model, [mx.cpu()], hybridize=False).run()
    found = Training(model, [gpu], hybridize).run()
    assert_close(found, expected, 2e-4)
    assert Training(model, [gpu], hybridize).run().tolist() == found.tolist()


@MODELS
def test_a_step_replays_as_graphs_and_never_waits(model, stand_in):
    training = Training(model, [mx.gpu()], optimizer="adam")
    batch = training.batch()
    for _ in range(6):
        stand_in.log.clear()
        training.step(batch)
    work = Counter(stand_in.log)
    assert work["graph"] >= 3 and work["kernel"] <= 4  # those of programs too short for a graph
    assert set(work) <= {"graph", "kernel", "copy", "fill", "upload"}


def test_graphs_replay_for_slices_of_a_dataset_and_for_results_that_are_kept(stand_in):
    net = chain(nn.Dense(8, "relu", in_units=3), nn.Dense(2, in_units=8))
    data = np.random.normal(size=(400, 3))
    expected = net(data)
    net.reset_device(mx.gpu())
    net.hybridize()
    data, kept = data.to_device(mx.gpu()), []
    for start in range(0, 400, 5):
        stand_in.log.clear()
        kept.append(net(data[start : start + 5]))
    assert stand_in.log == ["copy", "graph", "copy"]
    assert_close(np.concatenate(kept), expected)


def test_a_loop_that_the_data_ends(gpu):
    def forward(self, x):
        def step(v):
            return v, [npx.cond(lambda v: v[0] > 4, lambda v: v * 2, lambda v: v + 1.5, [v])]

        return npx.while_loop(lambda v: v.sum() < 50, step, [x], 12)

    block = block_of(forward)
    cases = [np.array([start, 1]) for start in (0, 3, 60, 0, 0, 3, -100)]
    expected = [block(x) for x in cases]
    block.hybridize()
    for x, (rows, (last,)) in zip(cases, expected, strict=True):
        found = block(x.to_device(gpu))
        assert (found[0].tolist(), found[1][0].tolist()) == (rows.tolist(), last.tolist())


def test_two_gpus_share_a_batch(stand_in):
    expected = Training(attention, [mx.cpu()]).run()
    for devices in ([mx.gpu(0), mx.gpu(1)], [mx.cpu(), mx.gpu(1)]):
        assert_close(Training(attention, devices).run(), expected, 2e-4)
    with pytest.raises(mx.MXNetError, match=r"cannot use gpu\(2\): the number of GPUs here is 2"):
        np.ones(1, device=mx.gpu(2))


def test_training_carries_on_after_a_move_and_from_saved_states(gpu, tmp_path):
    def begun():
        training = Training(attention, [mx.cpu()])
        training.run([4, 4])
        return training

    whole, parts = begun(), begun()
    parts.net.reset_device(gpu)
    parts.devices = [gpu]
    assert_close(parts.run([4]), whole.run([4]), 1e-4)
    parts.trainer.save_states(tmp_path / "states")
    parts.trainer.load_states(tmp_path / "states")
    assert_close(parts.run([4]), whole.run([4]), 1e-4)


@pytest.mark.parametrize("name", sorted(mx.optimizer.Optimizer.opt_registry))
def test_every_optimizer(name, gpu):
    def weights(device):
        mx.random.seed(0)
        updater = mx.optimizer.get_updater(mx.optimizer.create(name, wd=0.1, clip_gradient=0.5))
        w = np.array(onp.arange(12).reshape(3, 4) / 6, "float32", device=device)
        for _ in range(3):
            updater(0, np.tanh(w - 1), w)
        return w

    assert_close(weights(gpu), weights(mx.cpu()))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.filterwarnings("ignore:there is no .* dot product")
def test_amp_multiplies_on_tensor_cores(dtype, gpu):
    def observe(device):
        mx.random.seed(0)
        net = chain(nn.Dense(16, "tanh", in_units=8), nn.Dense(4, in_units=16))
        x = np.random.normal(size=(8, 8)).to_device(device)
        net.reset_device(device)
        net = mx.amp.convert_hybrid_block(net, x, dtype)
        x.attach_grad()
        with autograd.record():
            y = net(x)
        y.backward()
        return y, x.grad

    for got, wanted in zip(observe(gpu), observe(mx.cpu()), strict=True):
        assert_close(got, wanted, 1e-3)
    if log := getattr(GPUS[gpu.memory].context.card, "log", None):
        assert {x for x in log if "matmul" in x} == {f"matmul of {dtype}", "matmul of tf32"}


def test_memory_stays_bounded_over_many_shapes(gpu):
    training, allocator = Training(attention, [gpu]), GPUS[gpu.memory].context.allocator
    training.run(range(100, 60, -1))
    before = allocator.in_use
    training.run(range(60, 2, -1))
    assert allocator.in_use <= before + 100_000


def test_the_demo(gpu, tmp_path, capsys):
    sample = gluon.data.vision.SAMPLE_FOLDER
    for prefix, train, count in (("train", True, 384), ("t10k", False, 100)):
        source = gluon.data.vision.FashionMNIST(sample, train)
        for name, rows in (("images-idx3", source.images[..., 0]), ("labels-idx1", source.labels)):
            rows = onp.asarray(rows[:count], "uint8")  # noqa: PLW2901
            head = onp.array([0x800 + rows.ndim, *rows.shape], ">u4")
            (tmp_path / f"{prefix}-{name}-ubyte").write_bytes(head.tobytes() + rows.tobytes())
    cli.main(["demo", "--device", "gpu", "--data", str(tmp_path), "--epochs", "6"])
    lines = capsys.readouterr().out.splitlines()
    scores = [float(line.split()[1].rstrip("%")) for line in lines if "%" in line]
    assert len(scores) == 3 and min(scores) > 35 and max(scores) - min(scores) <= 4


def test_a_language_model_generates_what_it_does_on_the_cpu(gpu):
    sizes = {"units": 8, "hidden_size": 8, "num_heads": 2, "num_kv_heads": 1, "tied": False}
    net = text.llama(vocab_size=9, num_layers=1, **sizes)
    net.initialize(mx.init.Normal(1))
    expected = net.generate([[1, 2, 3], [4]], 4)
    net.reset_device(gpu)
    assert net.generate([[1, 2, 3], [4]], 4) == expected
