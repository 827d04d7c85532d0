"""`backward` through a graph writes the gradients that it would write eagerly, and no others."""

import pytest

from minigluon import autograd, gluon, nn, np, npx

from support import assert_close, block_of


def two_heads(self, x):
    return self.a(x), self.b(x)


def branch(self, x):
    return npx.cond(x.sum() > 0, lambda: self.a(x), lambda: self.b(x)), x


def branch_in_a_loop(self, x):
    def step(row, h):
        return h, npx.cond(row.sum() > 0, lambda: self.a(h), lambda: self.b(h))

    return npx.foreach(step, x, x)[1], x


def two_states(self, x):
    return npx.foreach(lambda row, s: (row, [self.a(s[0]), self.b(s[1])]), x, [x, x])[1]


def detached_in_a_loop(self, x):
    return npx.foreach(lambda row, h: (row, self.a(h) + self.b(h).detach()), x, x)[1], x


def too_few_steps(self, x):
    def step(row, s):
        return row, [self.a(s[1]), s[2], self.b(s[2])]

    return npx.foreach(step, x, [x, x, x])[1]


def no_step(self, x):
    return npx.while_loop(lambda h: h.sum() < 0, lambda h: (h, self.b(h)), self.a(x) ** 2, 3)[::-1]


def a_returned_parameter(self, x):
    return self.a.weight.data() * 1, self.b.weight.data()


def layers(forward):
    return block_of(forward, **{name: nn.Dense(2, use_bias=False, in_units=2) for name in "ab"})


@pytest.mark.parametrize(
    "forward",
    [
        two_heads,
        branch,
        branch_in_a_loop,
        two_states,
        detached_in_a_loop,
        too_few_steps,
        no_step,
        a_returned_parameter,
    ],
)
def test_a_gradient_that_is_not_reached_stays(forward, hybridize):
    net = layers(forward)
    net.hybridize(hybridize)
    for layer in (net.a, net.b):
        layer.weight.grad()[...] = 7
    with autograd.record():
        y = net(np.ones((2, 2)))[0]
    y.backward()
    assert (net.a.weight.grad() != 7).all()
    assert (net.b.weight.grad() == 7).all()


def test_weight_decay_moves_only_the_branch_that_was_taken():
    net = layers(branch)
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "wd": 0.5})
    for sign, moved, kept in ((1, net.a, net.b), (-1, net.b, net.a)):
        before = [layer.weight.data().copy() for layer in (moved, kept)]
        with autograd.record():
            y = net(np.full((2, 2), sign, "float32"))[0]
        y.backward()
        trainer.step(1)
        assert (moved.weight.data() != before[0]).all()
        assert (kept.weight.data() == before[1]).all()


def test_the_gradient_of_a_returned_intermediate(hybridize):
    def forward(self, x):
        hidden = self.a(x)
        return hidden, hidden * 3

    net = layers(forward)
    net.hybridize(hybridize)
    with autograd.record():
        hidden, y = net(np.ones((1, 2)))
        loss = y.sum() + hidden.sum()
    assert_close(autograd.grad(loss, [hidden])[0], [[4, 4]])
