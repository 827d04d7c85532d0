"""The trainer, its files, training on several devices, and the helpers for training loops."""

import io
import pickle

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nn, np
from minigluon.core.errors import FormatError
from minigluon.gluon.utils import clip_global_norm, split_and_load, split_data
from minigluon.train import states

from support import assert_close

DEVICES = [mx.cpu(0), mx.cpu(1), mx.cpu(2)]


def dense(units=1, **options):
    net = nn.Dense(units, in_units=2)
    net.initialize("ones", **options)
    return net


def backward(net, *parts):
    losses = []
    for part in parts:
        with autograd.record():
            losses.append(net(part) ** 2)
    autograd.backward(losses)


def test_a_shared_parameter_is_updated_once_and_a_frozen_one_never():
    net = dense()
    net.bias.grad_req = "null"
    trainer = gluon.Trainer({"a": net.weight, "b": net.weight, "c": net.bias}, "sgd")
    trainer.set_learning_rate(0.5)
    backward(net, np.ones((1, 2)))
    trainer.step(4)
    assert (net.weight.data().tolist(), net.bias.data().tolist()) == ([[0.5, 0.5]], [0])


def test_a_stale_gradient_is_an_error_that_changes_nothing():
    used, unused = dense(), dense()
    trainer = gluon.Trainer({"used": used.weight, "unused": unused.weight}, "sgd", {"wd": 1})
    backward(used, np.ones((1, 2)))
    with pytest.raises(UserWarning, match="'unused' has had no gradient"):
        trainer.step(1)
    assert used.weight.data().tolist() == [[1, 1]]
    trainer.step(1, ignore_stale_grad=True)
    assert_close(used.weight.data(), [[0.5, 0.5]])
    assert unused.weight.data().tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: gluon.Trainer([np.ones(1)], "sgd"), TypeError, "must be Parameters"),
        (lambda p: gluon.Trainer(p, "sgd", kvstore="dist_async"), NotImplementedError, "kvstore"),
        (lambda p: gluon.Trainer(p, mx.optimizer.SGD(), {"wd": 1}), TypeError, "not an instance"),
        (lambda p: gluon.Trainer(p, "sgd", {"lr": 1}), TypeError, "write learning_rate="),
        (lambda p: gluon.Trainer(p, "sgd").step(0), ValueError, "batch_size is 0"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(dense().collect_params())


def trained(net, name="adam", **options):
    trainer = gluon.Trainer(net.collect_params(), name, options)
    backward(net, np.ones((1, 2)))
    trainer.step(1)
    return trainer


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: trained(dense(), "sgd").save_states(path), "for SGD, not Adam"),
        (lambda path: trained(dense(3)).save_states(path), r"\(3,\) where 'bias' is"),
        (lambda path: trained(dense(), lr_scheduler=lambda t: 1).save_states(path), "a function"),
        (lambda path: dense().save_parameters(path), "not from minigluon's save_states"),
        (lambda path: path.write_bytes(pickle.dumps({})), "pickles"),
        (lambda path: path.write_bytes(states.dumps({"optimizer": "Adam"})), "damaged"),
        (lambda path: path.write_bytes(states.dumps([onp.ones(9)])[:-30]), "cut short"),
    ],
)
def test_states_that_do_not_fit_change_nothing(write, message, tmp_path):
    trainer = trained(dense(), learning_rate=0.5)
    before = trainer._updater.get_states(dump_optimizer=True)
    write(tmp_path / "bad")
    with pytest.raises(FormatError, match=f"bad'.*{message}"):
        trainer.load_states(tmp_path / "bad")
    assert trainer._updater.get_states(dump_optimizer=True) == before


def test_states_of_a_later_format_are_refused():
    header = onp.frombuffer(b'{"format_version": 2}', "uint8")
    onp.savez(buffer := io.BytesIO(), header=header)
    with pytest.raises(FormatError, match="upgrade minigluon"):
        mx.optimizer.get_updater(mx.optimizer.SGD()).set_states(buffer.getvalue())


def test_several_devices_train_like_one(hybridize, rng):
    data, results = rng.normal(size=(7, 4)).astype("float32"), []
    for devices in (DEVICES[:1], DEVICES):
        mx.random.seed(1)
        net = nn.HybridSequential()
        net.add(nn.Dense(3, "tanh"), nn.Dense(1))
        net.initialize(mx.init.Xavier(), device=devices)
        net.hybridize(hybridize)
        trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
        for _ in range(3):
            backward(net, *split_and_load(data, devices, even_split=False))
            trainer.step(len(data))
        results.append(net[0].weight.list_data())
    assert [copy.device for copy in results[1]] == DEVICES
    for copy in results[1]:
        assert_close(copy, results[0][0])


def test_only_new_gradients_are_summed_over_devices():
    net = dense(device=DEVICES)
    trainer = gluon.Trainer([net.weight], "sgd", {"learning_rate": 0})
    parts = split_and_load(np.ones((3, 2)), DEVICES)
    backward(net, *parts)
    trainer.allreduce_grads()
    assert [grad.tolist() for grad in net.weight.list_grad()] == [[[12, 12]]] * 3
    trainer.update(3)
    backward(net, *parts[1:])
    with pytest.raises(UserWarning, match="on some of its devices"):
        trainer.step(2)
    trainer.step(2, ignore_stale_grad=True)
    assert net.weight.grad().tolist() == [[8, 8]]


def test_splitting():
    data = np.arange(10).reshape(2, 5)
    parts = split_data(data, 3, batch_axis=1, even_split=False)
    assert [part[0].tolist() for part in parts] == [[0, 1], [2, 3], [4]]
    with pytest.raises(ValueError, match="even_split=False"):
        split_data(data, 3, batch_axis=1)
    with pytest.raises(ValueError, match="into 0 parts"):
        split_and_load(data, [])


@pytest.mark.parametrize("count", [1, 2])
def test_classic_arrays_stay_classic(count):
    parts = split_and_load(mx.nd.ones((2, 3)), DEVICES[:count])
    assert [(type(x), x.device) for x in parts] == [(mx.nd.NDArray, d) for d in DEVICES[:count]]


def test_clipping_the_global_norm():
    arrays = [np.array([3e20]), np.array([[4e20]])]
    assert clip_global_norm(arrays, 10) == pytest.approx(5e20)
    assert [array.item() for array in arrays] == pytest.approx([6, 8])
    assert clip_global_norm(arrays, 20, check_isfinite=False).item() == pytest.approx(10)
    assert arrays[0].item() == pytest.approx(6)
    with pytest.warns(UserWarning, match="the norm is nan"):
        clip_global_norm([np.array([np.nan])], 1)


def steps_on(param, trainer, count=1, batch_size=1):
    """Each with a gradient of one."""
    for _ in range(count):
        with autograd.record():
            total = param.data().sum()
        total.backward()
        trainer.step(batch_size)
    return param.data().tolist()


def ones(size=1, **options):
    param = gluon.Parameter(shape=size, init="ones", **options)
    param.initialize()
    return param


@pytest.mark.parametrize("name", ["sgd", "adam", "adagrad", "lamb", "ftrl"])
@pytest.mark.parametrize("size", [1, 2000])
def test_a_gradient_limit_of_zero_is_no_limit(name, size):
    free, limited = ones(size), ones(size)
    expected = steps_on(free, gluon.Trainer([free], name), 2)
    assert steps_on(limited, gluon.Trainer([limited], name, {"clip_gradient": 0}), 2) == expected


def test_an_optimizer_keeps_its_scale_for_a_later_trainer():
    param, optimizer = ones(), mx.optimizer.SGD(1, rescale_grad=0.5)
    found = [steps_on(param, gluon.Trainer([param], optimizer), batch_size=4) for _ in range(2)]
    assert found == [[0.875], [0.75]]


@pytest.mark.parametrize("name", ["sgd", "nag", "signum", "dcasgd", "lars"])
def test_a_momentum_that_comes_too_late_warns(name):
    param = ones()
    trainer = gluon.Trainer([param], name, {"momentum": 0})
    steps_on(param, trainer)
    trainer.optimizer.momentum = 0.9
    with pytest.warns(UserWarning, match="no velocity"):
        steps_on(param, trainer)


@pytest.mark.parametrize("resume", [False, True])
def test_multi_precision_keeps_values_that_are_set_between_steps(resume, tmp_path):
    param, options = ones(2, dtype="float16"), {"multi_precision": True, "learning_rate": 2**-13}
    trainer = gluon.Trainer([param], "sgd", options)
    assert steps_on(param, trainer, 2) == [1, 1]  # only the float32 copy has moved
    if resume:
        trainer.save_states(tmp_path / "states")
        trainer = gluon.Trainer([param], "sgd", options)
        trainer.load_states(tmp_path / "states")
    param.set_data([1, 0])
    assert steps_on(param, trainer) == [1 - 2**-11, -(2**-13)]


@pytest.mark.parametrize("face", ["as_np_ndarray", "as_nd_ndarray"])
def test_clipping_takes_a_shared_gradient_once_and_any_iterable(face):
    param = ones(2)
    param.grad()[:] = [3, 4]
    assert clip_global_norm((getattr(param.grad(), face)() for _ in range(2)), 1) == 5
    assert_close(param.grad(), [0.6, 0.8])


@pytest.mark.parametrize("face", ["as_np_ndarray", "as_nd_ndarray"])
def test_clipping_is_the_same_once_it_is_compiled(face):
    for size in (1e20, 1, 1e-3, 5, 1e20, 1e-3):
        values = [onp.arange(12.0).reshape(3, 4).T * size, onp.full(5000, size), onp.zeros((0, 2))]
        arrays = [getattr(np.array(x.T, "float32").T, face)() for x in values]
        norm = sum((x * x).sum() for x in values) ** 0.5
        assert clip_global_norm(arrays, 2) == pytest.approx(norm)
        for array, x in zip(arrays, values, strict=True):
            assert_close(array.as_np_ndarray(), x * min(1, 2 / norm))


class Doubling(mx.kv.KVStoreBase):
    """As if a second worker had the same gradients, and the first had parameters of 1."""

    num_workers = 2

    def broadcast(self, key, value, out, priority=0):
        for array in out:
            array[...] = 1

    def pushpull(self, key, value, out=None, priority=0):
        total = 2 * sum(x.to_device(mx.cpu(0)) for x in value)
        for array in value:
            total.copyto(array)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_store_of_ones_own_sends_parameters_and_sums_gradients(by_name, monkeypatch):
    monkeypatch.setattr(mx.kv.KVStoreBase, "kv_registry", {})
    mx.kv.KVStoreBase.register(Doubling)
    param = gluon.Parameter(shape=(3,))
    param.initialize(device=[mx.cpu(0), mx.cpu(1)])
    store = "doubling" if by_name else Doubling()
    trainer = gluon.Trainer([param], "sgd", {"learning_rate": 1}, kvstore=store)
    with autograd.record():
        losses = [x * x for x in param.list_data()]
    autograd.backward(losses)
    trainer.step(2)
    assert [x.tolist() for x in param.list_data()] == [[-3] * 3] * 2


def test_a_row_sparse_parameter_is_read_and_trained_by_rows():
    param = gluon.Parameter(shape=(4, 2), stype="row_sparse", grad_stype="row_sparse", init="ones")
    param.initialize()
    trainer = gluon.Trainer([param], "sgd", {"learning_rate": 1})
    with pytest.raises(mx.MXNetError, match="row_sparse_data"):
        param.data()
    with autograd.record():
        rows = param.row_sparse_data(np.array([1, 3]))
        loss = (rows * 3).sum()
    loss.backward()
    assert rows.indices.tolist() == param.grad().indices.tolist() == [1, 3]
    trainer.step(1)
    assert param.row_sparse_data(np.arange(4)).asnumpy()[:, 0].tolist() == [1, -2, 1, -2]
