"""Parameters, their initializers and their files."""

import copy
import logging

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, gluon, init, nn, np
from minigluon.core.errors import FormatError
from minigluon.gluon.parameter import DeferredInitializationError

from support import assert_close

TWO = [mx.cpu(1), mx.cpu(2)]


def filled(initializer, *shape, name="weight", **options):
    param = gluon.Parameter(name, shape=shape, init=initializer)
    param.initialize(**options)
    return param.data().asnumpy()


def test_a_deferred_shape_is_settled_once():
    param = gluon.Parameter(shape=(2, 0), allow_deferred_init=True)
    with pytest.raises(mx.MXNetError, match=r"call initialize\(\)"):
        param.data()
    param.initialize("ones", TWO)
    assert param.list_device() == TWO
    with pytest.raises(DeferredInitializationError):
        param.data()
    with pytest.raises(ValueError, match=r"has shape \(2, -1\); got \(3, 1\)"):
        param.shape = 3, 1
    param.shape = 2, 1
    assert [array.tolist() for array in param.list_data()] == [[[1], [1]]] * 2
    with pytest.raises(ValueError, match="allow_deferred_init"):
        gluon.Parameter(shape=(0,)).initialize()


def test_values_stay_unless_reinitializing_is_forced():
    param = gluon.Parameter(shape=1)
    param.initialize("ones")
    with pytest.warns(UserWarning, match="force_reinit"):
        param.initialize("zeros")
    assert param.data().item() == 1
    param.initialize("zeros", force_reinit=True)
    assert param.data().item() == 0


def test_gradients_are_added_zeroed_and_dropped():
    param = gluon.Parameter(shape=1, grad_req="add")
    param.initialize()
    for _ in range(2):
        with autograd.record():
            loss = 3 * param.data()
        loss.backward()
    assert param.grad().item() == 6
    param.zero_grad()
    assert param.grad().item() == 0
    param.grad_req = "null"
    with pytest.raises(mx.MXNetError, match="no gradient"):
        param.list_grad()


def test_a_constant_is_never_trained():
    constant = gluon.Constant([1, 2])
    constant.initialize(default_init="zeros")
    constant.grad_req = "write"
    assert (constant.data().tolist(), constant.grad_req) == ([1, 2], "null")


def test_a_variable_carries_the_settings_to_an_optimizer():
    variable = gluon.Parameter("w", shape=(2, 3), lr_mult=4).var()
    assert (variable.name, variable.infer_shape()[0]) == ("w", [(2, 3)])
    assert mx.optimizer.SGD(0.5, sym=variable, param_idx2name={0: "w"})._get_lrs([0, 1]) == [2, 0.5]


def test_each_device_has_its_own_copy():
    param = gluon.Parameter(shape=3)
    param.initialize(device=TWO)
    first, second = param.list_data()
    assert first.tolist() == second.tolist()
    with TWO[1]:
        assert param.data() is param.data(TWO[1]) is second
    with pytest.raises(mx.MXNetError, match=r"is on \[cpu\(1\), cpu\(2\)\], not cpu\(0\)"):
        param.data()
    param.set_data([1, 2, 3])
    param.cast("float64")
    twin = copy.deepcopy(param)
    assert [(x.device, x.dtype, x.tolist()) for x in twin.list_data()] == [
        (device, "float64", [1, 2, 3]) for device in TWO
    ]
    assert [grad.device for grad in twin.list_grad()] == TWO
    param.data(TWO[1])[:] = 5
    param.reset_ctx(mx.cpu())
    assert (param.list_ctx(), param.data().tolist()) == ([mx.cpu()], [3, 3.5, 4])
    with pytest.raises(ValueError, match="distinct devices"):
        param.reset_device([mx.cpu(), mx.cpu()])


@pytest.fixture
def saved(tmp_path):
    net = nn.Dense(2, in_units=3)
    net.initialize("ones")
    net.save_parameters(tmp_path / "net.params")
    return tmp_path / "net.params"


@pytest.mark.parametrize("devices", [None, TWO])
def test_loading_settles_shapes_and_devices(saved, devices):
    net = nn.Dense(2)
    net.load_parameters(saved, devices)
    assert net.weight.list_device() == (devices or [mx.cpu()])
    assert all(array.tolist() == [[1] * 3] * 2 for array in net.weight.list_data())


@pytest.mark.parametrize(
    ("options", "message", "remedy"),
    [
        ({"use_bias": False}, "holds 'bias'", {"ignore_extra": True}),
        ({"dtype": "float64"}, "is float32", {"cast_dtype": True}),
        ({"in_units": 4}, r"has shape \(2, 3\)", None),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(saved, options, message, remedy):
    net = nn.Dense(2, **{"in_units": 3, "bias_initializer": "ones"} | options)
    net.initialize(init.Constant(7))
    with pytest.raises(FormatError, match=message):
        net.load_parameters(saved)
    assert {param.data().max().item() for param in net.params.values()} <= {1, 7}
    assert net.weight.data().min() == 7
    if remedy:
        net.load_parameters(saved, **remedy)
        assert (net.weight.data().max(), net.weight.dtype) == (1, options.get("dtype", "float32"))


def test_shared_parameters_are_saved_once_and_missing_ones_named(tmp_path):
    net, path = nn.Sequential(), tmp_path / "net.params"
    net.add(nn.Dense(1, in_units=1), nn.Dense(1, in_units=1))
    unshared = copy.deepcopy(net)
    net[1].share_parameters(net[0].collect_params())
    net.initialize("ones")
    net.save_parameters(path, deduplicate=True)
    assert set(mx.npx.load(path)) == {"0.weight", "0.bias"}
    net.load_parameters(path)
    with pytest.raises(FormatError, match=r"lacks '1\.weight', '1\.bias'"):
        unshared.load_parameters(path)
    unshared.load_parameters(path, allow_missing=True)
    assert unshared[0].weight.data().item() == 1


@pytest.mark.parametrize(
    ("initializer", "variance", "is_uniform"),
    [
        (None, 0.07**2 / 3, True),
        (init.Normal(2), 4, False),
        ("xavier", 1 / 600, True),
        (init.Xavier("gaussian", "in", 2), 2 / 400, False),
        (init.MSRAPrelu("out", 1), 1 / 800, False),
    ],
)
def test_random_initializers(initializer, variance, is_uniform):
    values = filled(initializer, 200, 100, 2, 2) / variance**0.5
    assert (values.mean(), values.var()) == pytest.approx((0, 1), abs=0.02)
    assert (abs(values).max() < 1.001 * 3**0.5) == is_uniform


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3)])
def test_orthogonal(shape):
    matrix = filled(init.Orthogonal(2, "normal"), *shape).reshape(shape[0], -1)
    assert_close(onp.linalg.svd(matrix, compute_uv=False), [2.0] * 3)


def test_bilinear_and_lstm_bias():
    assert_close(filled("bilinear", 1, 5, 4)[0], onp.outer([1, 2, 3, 2, 1], [1, 3, 3, 1]) / 12)
    assert filled(init.LSTMBias(3), 8, name="bias").tolist() == [0, 0, 3, 3, 0, 0, 0, 0]


def test_a_fused_vector_is_filled_part_by_part():
    parts = {"h2h_weight": 2, "h2r_weight": 3, "i2h_bias": 4}
    chosen = {f"{kind}_initializer": init.Constant(value) for kind, value in parts.items()}
    fused = init.RNNFused("lstm", 2, 2, bidirectional=True, projection_size=1, **chosen)
    first, second = ([1] * 8 * inputs + [2] * 8 + [3] * 2 for inputs in (5, 2))
    expected = first * 2 + second * 2 + ([4] * 8 + [0] * 8) * 4
    assert filled(fused.dumps(), len(expected), default_init="ones").tolist() == expected
    with pytest.raises(ValueError, match="fits no input size"):
        filled(fused, len(expected) + 1)


def test_a_direct_call_goes_by_the_name():
    def value(initializer, name):
        initializer(name, array := np.full(1, 9.0))
        return array.item()

    names = ["fc_weight", "fc_bias", "gamma", init.InitDesc("bias", {"__init__": "ones"})]
    assert [value(init.Constant(5), name) for name in names] == [5, 0, 1, 1]
    loading = init.Load({"arg:a_bias": np.full(1, 3.0)}, init.Constant(5))
    assert [value(loading, name) for name in ("a_bias", "b_bias", "weight")] == [3, 0, 5]


def test_mixed_and_load_choose_by_name(saved):
    mixed = init.Mixed(["b", "w.*t"], [init.Constant(2), init.Load(saved)])
    assert filled(mixed, 1, name="bias").tolist() == [2]
    assert filled(mixed, 2, 3).tolist() == [[1] * 3] * 2
    with pytest.raises(ValueError, match="no pattern matches 'gamma'"):
        filled(mixed, 1, name="gamma")
    with pytest.raises(ValueError, match=r"saved with shape \(2, 3\)"):
        filled(mixed, 1, 3)
    with pytest.raises(ValueError, match="no values for 'wait'"):
        filled(mixed, 1, name="wait")


def test_a_subclass_gets_the_description_and_can_be_verbose(caplog):
    class Length(init.Initializer):
        def _init_weight(self, name, data):
            data[:] = len(name) * name.global_init.value

    with caplog.at_level(logging.INFO):
        values = filled(Length().set_verbosity(True), 2, default_init=init.Constant(2))
    assert values.tolist() == [12, 12]
    assert caplog.messages == ["Initialized weight as Length(): 12.0"]


@pytest.mark.parametrize(("dtype", "value"), [("float64", 0.1), ("int64", 2**24 + 1)])
def test_set_data_keeps_all_digits_of_python_numbers(dtype, value):
    param = gluon.Parameter(shape=1, dtype=dtype)
    param.set_data([value])
    assert param.data().tolist() == [value]


def test_keyword_arguments_settle_shapes_in_any_order():
    cell = gluon.rnn.RNNCell(2)
    cell.initialize()
    cell(states=cell.begin_state(1), inputs=np.ones((1, 3)))
    assert cell.i2h_weight.shape == (2, 3)


def test_a_numbered_child_never_replaces_a_named_one():
    net = nn.Sequential()
    net.register_child(nn.Dense(1, use_bias=False), "1")
    net.add(nn.Dense(2, use_bias=False))
    assert list(net.collect_params()) == ["1.weight", "2.weight"]
