"""Gradient checkpointing changes what is saved, and no result."""

import pytest

import minigluon as mx
from minigluon import autograd, debug, gluon, nn, np, npx
from minigluon.gluon import rnn

from support import assert_close, block_of, reimported


def trained(make, x, checkpoints, hybridize):
    """The outputs of two steps, then every parameter's values and gradient."""
    mx.random.seed(0)
    net = make()
    net.initialize(mx.init.Normal(0.3))
    for layer in net:
        layer.checkpoint_gradients(checkpoints)
    net.hybridize(hybridize)
    results = []
    for rows in (x, x[1:]):
        with autograd.record():
            results.append(net(rows))
            loss = np.sin(results[-1]).sum()
        loss.backward()
    params = net.collect_params().values()
    return [
        *results,
        *(p.data() for p in params),
        *(p.grad() for p in params if p.grad_req != "null"),
    ]


def mixed():
    inner = nn.Dense(4, "tanh", flatten=False)
    inner.checkpoint_gradients()
    return nn.HybridSequential(
        nn.HybridSequential(inner, nn.BatchNorm(), nn.Dropout(0.3)),
        nn.TransformerEncoderLayer(4, 6, 2, dropout=0.2),
        rnn.GRU(2, layout="NTC"),
    )


def test_draws_statistics_and_gradients_stay_the_same(hybridize):
    x = np.random.normal(size=(3, 5, 4))
    with debug.reference():
        expected = trained(mixed, x, False, False)
    for found, wanted in zip(trained(mixed, x, True, hybridize), expected, strict=True):
        assert_close(found, wanted, 1e-4)


def test_only_each_blocks_input_is_saved(tmp_path):
    net, x = nn.HybridSequential(*(nn.FeedForward(4, 64) for _ in range(3))), np.ones((5, 4))
    net.initialize()

    def saved():
        shapes = [value.type.shape for value in debug.backward_graph(net, x).inputs]
        return [shape for shape in shapes if shape[0] == 5]

    assert (5, 64) in saved()
    for layer in net:
        layer.checkpoint_gradients()
    assert saved() == [(5, 4)] * 4  # with the head gradient
    assert_close(reimported(net, tmp_path, x)(x), net(x))


@pytest.mark.parametrize("branches", [False, True])
def test_weights_that_the_loss_does_not_reach_stay_as_they_are(branches):
    def forward(self, x):
        if branches:
            return npx.cond(x.sum() > 0, lambda: self.used(x), lambda: self.other(x)), x
        return self.used(x), self.other(x)

    net = block_of(forward, used=nn.Dense(2, in_units=3), other=nn.Dense(2, in_units=3))
    net.checkpoint_gradients()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"wd": 1})
    before = [layer.weight.data().copy() for layer in (net.used, net.other)]
    with autograd.record():
        y = net(np.ones((1, 3)))[0]
    y.backward()
    trainer.step(1)
    assert (net.used.weight.data() != before[0]).all()
    assert (net.other.weight.data() == before[1]).all()
