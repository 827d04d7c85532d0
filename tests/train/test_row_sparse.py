"""Row-sparse gradients are the dense ones, and a lazy update changes only their rows."""

import numpy as onp
import pytest

from minigluon import autograd, gluon, nn, np
from minigluon.core.row_sparse import noted_rows

from support import assert_close, block_of

ROWS = 5000
FORWARDS = {
    "one lookup": lambda self, ids: self.table(ids),
    "two lookups": lambda self, ids: self.table(ids) * self.table(ids + 1),
    "a dense use too": lambda self, ids: self.table(ids) + self.table.weight.data()[:4].sum(0),
}


def model(name, is_sparse, hybridize):
    block = block_of(FORWARDS[name], table=nn.Embedding(ROWS, 32, sparse_grad=is_sparse))
    block.table.weight.set_data(np.array(onp.random.default_rng(0).random((ROWS, 32), "float32")))
    block.hybridize(hybridize)
    return block


def backward(block, *ids):
    with autograd.record():
        loss = (block(np.array(ids)) ** 2).sum()
    loss.backward()
    return block.table.weight.grad()


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("name", FORWARDS)
def test_the_gradient_is_the_dense_one(name, grad_req, hybridize):
    sparse, dense = (model(name, is_sparse, hybridize) for is_sparse in (True, False))
    for step, ids in enumerate([(7, 9, 7), (9, 20, 300), (1, 2, 3), (7, 7, 7), (5, 6, 7)]):
        for block in (sparse, dense):
            block.setattr("grad_req", grad_req)
            if step == 2:
                block.table.weight.grad()[40] = 1
            if step == 4:
                block.zero_grad()
        assert_close(backward(sparse, *ids), backward(dense, *ids))
    assert name == "a dense use too" or len(noted_rows(sparse.table.weight.grad())) <= 4


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adagrad"])
@pytest.mark.parametrize("is_clipped", [False, True])
def test_a_lazy_update_is_the_dense_one_on_its_rows(optimizer, is_clipped, hybridize):
    weights, before = [], model("one lookup", False, False).table.weight.data()
    for is_sparse in (True, False):
        block = model("one lookup", is_sparse, hybridize)
        options = {"learning_rate": 0.1, "wd": 0.1, "lazy_update": True}
        trainer = gluon.Trainer(block.collect_params(), optimizer, options)
        for _ in range(2):
            grad = backward(block, 7, 9, 7)
            if is_clipped:
                gluon.utils.clip_global_norm([grad], 1)
            trainer.step(1)
        weights.append(block.table.weight.data())
    assert_close(weights[0][[7, 9]], weights[1][[7, 9]])
    assert (weights[0] != before).any(1).sum() == 2
    assert (weights[1] != before).any(1).sum() == ROWS
