"""Arrays on a GPU: moving, writing, sharing and saving them, and what goes wrong."""

import copy
import os
import pickle
import sys
import threading

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, debug, gluon, nd, nn, np, npx
from minigluon.backends.cuda import nvidia
from minigluon.compat.v1 import views
from minigluon.core.errors import DeviceError, OutOfMemoryError, UnsupportedError

from support import arrays_in, assert_close, block_of, chain, run_python

VALUES = onp.arange(24, dtype="float32").reshape(2, 3, 4)


def test_an_array_moves_there_and_back(gpu):
    x = np.array(VALUES).to_device(gpu)
    assert (x.device, x.shape, x.to_device(gpu) is x) == (gpu, (2, 3, 4), True)
    assert repr(x[0, 0]) == "array([0., 1., 2., 3.], device=gpu(0))"
    assert (str(x[0, 0]), x[1, 2, 3].item(), len(x)) == ("[0. 1. 2. 3.]", 23, 2)
    for moved in (x.to_device(mx.cpu()), x.copyto(mx.cpu()), x.copyto(np.zeros(x.shape))):
        assert (moved.device, moved.tolist()) == (mx.cpu(), VALUES.tolist())
    for same in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), x.copyto(gpu)):
        assert (same.device, same.tolist()) == (gpu, VALUES.tolist())
    classic = nd.array(VALUES).as_in_context(gpu)
    assert (type(classic), classic.context, classic.sum().asscalar()) == (nd.NDArray, gpu, 276)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64", "bool"])
def test_arrays_are_made_there(dtype, gpu):
    with gpu:
        made = (
            np.zeros((3, 1), dtype),
            np.ones(5, dtype),
            np.full(3, 3, dtype),
            np.ones((0, 2), dtype),
        )
    for x, value in zip(made, (0, 1, 3, 1), strict=True):
        assert x.device == gpu
        onp.testing.assert_array_equal(x.asnumpy(), onp.full(x.shape, value, dtype), strict=True)


def test_a_gradient_flows_between_devices(gpu):
    x = np.array(VALUES)
    x.attach_grad("add")
    for _ in range(2):
        with autograd.record():
            y = (np.tanh(x.to_device(gpu) * 0.1) * x.sum()).to_device(mx.cpu())
        y.backward()
    t = onp.tanh(VALUES * 0.1)
    assert x.grad.device == mx.cpu()
    assert_close(x.grad, 2 * (0.1 * (1 - t * t) * VALUES.sum() + t.sum()))


def test_a_second_order_gradient(gpu, hybridize):
    x, block = np.array(VALUES, device=gpu), block_of(lambda self, x: (x * x * x).max(0))
    block.hybridize(hybridize)
    x.attach_grad("add")
    with autograd.record():
        (slope,) = autograd.grad(block(x), [x], create_graph=True)
    slope.backward()
    assert_close(x.grad, [0 * VALUES[0], 6 * VALUES[1]])


WRITES = [
    "x[...] = 2", "x[1] = x[0]", "x[:, 1:] = x[:, :-1]", "x[0, 1:] = x[0, :-1]",
    "x[..., ::-2] = [1, 2]", "x[:, 0] = y[None, None, 0, 0]", "x[0] = y[1].astype('int32')",
    "x[[1, 1], 0] = y[:, 1]", "x[x > 5] = -1", "x[y > 5] = y[y > 5] * 2",
    "view = x[1]; view *= 3", "x += y", "x[1:1] = 5",
]  # fmt: skip


@pytest.mark.parametrize("source", WRITES)
def test_writes_are_numpys(source, gpu):
    found = {"x": np.array(VALUES, device=gpu), "y": np.array(VALUES[::-1], device=gpu)}
    expected = {"x": VALUES.copy(), "y": VALUES[::-1]}
    for names in (found, expected):
        exec(source, names)
    assert found["x"].tolist() == expected["x"].tolist()


def test_a_write_that_does_not_fit_changes_nothing(gpu):
    x = np.array(VALUES, device=gpu)
    with pytest.raises(ValueError, match=r"cannot assign shape \(3,\) to shape \(3, 4\)"):
        x[0] = np.ones(3, device=gpu)
    with pytest.raises(IndexError, match="out of bounds"):
        x[2] = 0
    assert x.tolist() == VALUES.tolist()


def test_mixing_devices_is_an_error(gpu, hybridize):
    with pytest.raises(DeviceError, match=r"add got arrays on gpu\(0\) and cpu\(0\).*to_device"):
        np.ones(3, device=gpu) + np.ones(3)
    net = chain(nn.Dense(2, in_units=3))
    net.hybridize(hybridize)
    with pytest.raises(DeviceError, match=r"Dense '0'.*fully_connected got.*reset_device"):
        net(np.ones((1, 3), device=gpu))
    net.reset_device(gpu)
    assert net(np.ones((1, 3), device=gpu)).device == gpu
    with pytest.raises(DeviceError, match=r"cpu\(0\) and gpu\(0\)"):
        net(np.ones((1, 3)))


def test_numbers_lists_and_numpy_arrays_follow_the_other_operand(gpu):
    x = np.ones(2, device=gpu)
    for y in (x + [1, 2], onp.array([1, 2], "f") + x, np.array(1) + np.add([0, 1], x)):  # noqa: RUF005
        assert (y.device, y.tolist()) == (gpu, [2, 3])
    on_host = np.ones((2, 2))
    with gpu:
        assert (np.tril(on_host) + on_host.mean()).device == mx.cpu()


def test_a_block_that_spans_devices_gives_the_eager_result(gpu):
    def forward(self, x):
        return self.second(self.first(x).to_device(gpu)).to_device(mx.cpu())

    block = block_of(forward, first=nn.Dense(3, in_units=2), second=nn.Dense(2, in_units=3))
    block.second.reset_device(gpu)
    expected = block(np.ones((1, 2)))
    block.hybridize()
    assert block(np.ones((1, 2))).device == mx.cpu()
    assert_close(block(np.ones((1, 2))), expected)


def test_a_fallback_goes_through_the_host_and_shows_in_the_profile(gpu):
    block = block_of(lambda self, x: np.concatenate([np.sort(-x.T, 0) + 1, np.sort(x.T[::2])]))
    block.hybridize()
    x = np.array(VALUES, device=gpu)
    with debug.profile() as profile:
        block(x)
    assert {(row[3], row[4]) for row in profile.table().rows} >= {
        ("NumPy", "sort"),
        ("kernel", "add"),
    }
    for _ in range(3):
        assert_close(block(x), block(np.array(VALUES)))


def test_the_reference_and_the_check_work_there(gpu):
    net, x = chain(nn.Dense(3), nn.BatchNorm()), np.array(VALUES, device=gpu)
    net.reset_device(gpu)
    net.hybridize()
    with debug.reference():
        expected = net(x)
    assert expected.device == gpu
    assert_close(net(x), expected)
    assert debug.check(net, x)


def test_files_hold_what_was_on_a_gpu(gpu, tmp_path):
    net, x = chain(nn.Dense(3), nn.BatchNorm()), np.array(VALUES, device=gpu)
    net.reset_device(gpu)
    net.hybridize()
    expected = net(x)
    net.save_parameters(tmp_path / "net.params")
    symbol_file, params_file = net.export(tmp_path / "net")
    for device in (gpu, mx.cpu()):
        loaded = nn.HybridSequential()
        loaded.add(nn.Dense(3), nn.BatchNorm())
        loaded.load_parameters(tmp_path / "net.params", device)
        for model in (loaded, nn.SymbolBlock.imports(symbol_file, "data", params_file, device)):
            assert model(x.to_device(device)).device == device
            assert_close(model(x.to_device(device)), expected)
    npx.savez(tmp_path / "x.npz", x=x)
    assert npx.load(tmp_path / "x.npz")["x"].tolist() == VALUES.tolist()


def test_dlpack_shares_the_memory(gpu):
    class Foreign:
        def __dlpack__(self, **options):
            return x.__dlpack__(**options)

        def __dlpack_device__(self):
            return x.__dlpack_device__()

    x = np.array(VALUES, device=gpu)
    assert x.__dlpack_device__() == (2, 0)
    if onp.lib.NumpyVersion(onp.__version__) >= "2.1.0":  # which can ask for a copy on the host
        assert onp.from_dlpack(x, device="cpu").tolist() == VALUES.tolist()
    shared = [np.from_dlpack(Foreign()), np.from_dlpack(x.to_dlpack_for_read())]
    weight = block_of(lambda self, y: y + self.held * 2, held=shared[0])
    weight.hybridize()
    weight(shared[1])
    x[...] = 1
    x = None  # the capsules keep its memory
    np.zeros(VALUES.shape, device=gpu)
    assert (shared[0].device, weight(shared[1]).mean()) == (gpu, 3)


def test_dlpack_with_pytorch(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    theirs = torch.arange(6.0, device="cuda").reshape(2, 3).T
    ours = np.from_dlpack(theirs)
    ours += 1
    assert theirs.tolist() == ours.tolist() == [[1, 4], [2, 5], [3, 6]]
    assert torch.from_dlpack(ours * 2).sum().item() == 42


def test_the_process_goes_on_when_memory_runs_out(gpu):
    x = np.ones(1000, device=gpu)
    block = block_of(lambda self, x: x[:, None, None, None] * x[:, None, None] * x[:, None] * x)
    block.hybridize()
    for attempt in (lambda: np.zeros(10**12, device=gpu), lambda: block(x)):
        with pytest.raises(OutOfMemoryError, match=r"gpu\(0\) has no room for 4,.* MB"):
            attempt()
    assert block(x[:3]).sum() == 81


def test_spare_memory_is_given_back_before_it_runs_out(stand_in, monkeypatch):
    net = chain(nn.Dense(4, in_units=4), nn.Dense(4, in_units=4))
    net.reset_device(mx.gpu())
    net.hybridize()
    x = np.ones((2, 4), device=mx.gpu())
    expected = [net(x).tolist() for _ in range(3)][-1]
    monkeypatch.setattr(stand_in, "capacity", stand_in._used + 1_000_000)
    for size in range(200_000, 200_100, 10):
        assert np.ones(size, device=mx.gpu())[-1] == 1
        assert net(x).tolist() == expected


def test_parameters_stay_where_they_were_if_a_gpu_has_no_room(stand_in, monkeypatch):
    net = chain(nn.Dense(500, in_units=500))
    before = net[0].weight.data().asnumpy()
    monkeypatch.setattr(stand_in, "capacity", stand_in._used + 1_500_000)
    with pytest.raises(OutOfMemoryError):
        net[0].weight.reset_device(mx.gpu())
    assert net[0].weight.data().device == mx.cpu()
    assert_close(net[0].weight.data(), before, 0)


def test_threads_share_a_gpu(gpu):
    net, found = chain(nn.Dense(8, "tanh", in_units=4), nn.Dense(2, in_units=8)), {}
    expected = {n: net(np.full((3, 4), n / 4)) for n in range(4)}
    net.reset_device(gpu)
    net.hybridize()

    def work(n):
        found[n] = [net(np.full((3, 4), n / 4, device=gpu)) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(n,)) for n in expected]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for n, wanted in expected.items():
        assert_close(np.stack(found[n]), onp.stack([wanted.asnumpy()] * 20))


def test_a_loader_gives_batches_of_a_dataset_there(gpu):
    x = np.array(VALUES.reshape(6, 4), device=gpu)
    ((data, labels),) = gluon.data.DataLoader(gluon.data.ArrayDataset(x, x[:, 0]), 6)
    assert (data.device, data.tolist(), labels.tolist()) == (gpu, x.tolist(), x[:, 0].tolist())


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_reshape_of_version_1_shares_memory(gpu, on_gpu, monkeypatch):
    monkeypatch.setattr(views, "setattr", monkeypatch.setattr, raising=False)  # to be undone
    views.install()
    x = nd.ones((1, 8, 32, 32), ctx=gpu if on_gpu else mx.cpu())
    weight = nd.ones((16, 8, 3, 3), ctx=x.device)
    y = nd.Convolution(x, weight, kernel=(3, 3), num_filter=16, no_bias=True)
    y.detach().reshape(16, -1)[1:] = 0
    x.reshape(-1)[1024:] = 0
    assert x.sum((0, 2, 3)).tolist() == [1024] + [0] * 7
    assert y.mean((0, 2, 3)).tolist() == [72] + [0] * 15


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_is_told_that_it_has_no_gpu():
    if not mx.num_gpus():
        pytest.skip("needs a real card")
    script = """
import os, minigluon as mx
x = mx.np.ones(2, device=mx.gpu())
if not os.fork():
    try:
        x + 1
    except mx.MXNetError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print(x + 1)
"""
    child, parent = run_python(script).splitlines()
    assert child.startswith("a forked process cannot use its parent's GPU")
    assert parent == "[2. 2.]"


@pytest.mark.parametrize(
    ("driver", "message"),
    [
        ("None", r"it needs pip install cuda-bindings (it is in minigluon[cuda])"),
        ("Mock(cuInit=Mock(side_effect=RuntimeError))", "NVIDIA's driver is not installed"),
        ("Mock(cuInit=lambda _: [Status.NO_DEVICE])", "NVIDIA's driver did not start (NO_DEVICE)"),
    ],
)
def test_what_is_missing_is_named(driver, message):
    script = f"""
import enum, sys
from unittest.mock import Mock
Status = enum.IntEnum("Status", "NO_DEVICE")
sys.modules["cuda.bindings.driver"] = {driver}
import minigluon as mx
assert "minigluon.backends.cuda.nvidia" not in sys.modules
try:
    mx.np.ones(1, device=mx.gpu())
except NotImplementedError as error:
    print(mx.num_gpus(), error)
"""
    assert run_python(script).startswith(f"0 cannot use gpu(0): {message}. mx.cpu() works")


def test_a_missing_library_is_named(monkeypatch):
    class Finder:
        def load_nvidia_dynamic_lib(name):
            raise RuntimeError("not found")

    monkeypatch.setitem(sys.modules, "cuda.pathfinder", Finder)
    with pytest.raises(UnsupportedError, match="needs cudnn on a GPU: pip install nvidia-cudnn"):
        nvidia._Library("cudnn")


FUNCTIONS = [
    "np.interp(x[0, 0], [0, 9], [1, 5])", "np.quantile(x, [0.2, 0.7])", "np.float_power(x, 2)",
    "np.linalg.matrix_power(x[0, :, :3], 0)", "np.insert(x[0, 0], 1, [7, 8])",
    "np.fill_diagonal(y := x[0] * 1, [1, 2]) or y", "np.random.normal(0, x + 1)",
    "npx.foreach(lambda row, s: (row * s, row + s), x, x[0])",
    "npx.while_loop(lambda v: v.sum() < 500, lambda v: (v, [v * 2]), [x], 4)",
    "mx.probability.Bernoulli(x[0] / 12).enumerate_support()",
    "mx.probability.RelaxedOneHotCategorical(0.5, 4, logit=x[0]).log_prob(npx.softmax(x[0] / 9))",
    "mx.image.color_normalize(nd.array(x, x.device), [1, 2, 3, 4], [2, 2, 2, 2])",
    "mx.image.imrotate(x, 30)", "mx.image.random_size_crop(x, (2, 2), 0.5, (1, 1))[0]",
    "(cell := gluon.rnn.GRUCell(2)).initialize(device=x.device) or cell.unroll(3, x)",
    "x * np.shares_memory(x, x[1]) + np.may_share_memory(x[0], x[1])",
]  # fmt: skip


@pytest.mark.parametrize("source", FUNCTIONS)
def test_a_function_makes_its_own_arrays_beside_its_arguments(source, gpu):
    def results(device):
        mx.random.seed(0)
        return arrays_in(eval(source, globals() | {"x": np.array(VALUES, device=device)}))

    for got, wanted in zip(results(gpu), results(mx.cpu()), strict=True):
        assert got.device == gpu
        assert_close(got, wanted)


def test_a_graph_takes_constants_from_the_host(gpu):
    prior, scale = mx.probability.Normal([0, 1, 2, 3], 2), np.array(3.0)
    block = block_of(lambda self, x: prior.log_prob(x) * scale)
    x = np.array(VALUES, device=gpu)
    block.hybridize()
    for value in (3, 5):
        scale[...] = value
        assert_close(block(x), prior.log_prob(np.array(VALUES)) * value)
    assert debug.traced_graph(block, x).nodes


def test_a_network_is_quantized_where_it_is(gpu):
    net, x = (
        chain(nn.Conv2D(4, 3, activation="relu"), nn.Dense(3)),
        np.random.normal(size=(8, 2, 5, 5)),
    )
    net(x)
    expected = mx.quantization.quantize_net(net, calib_data=[x], calib_mode="naive")
    net.reset_device(gpu)
    found = mx.quantization.quantize_net(net, calib_data=[x], calib_mode="naive")
    assert_close(found(x.to_device(gpu)), expected(x), 1e-2)
    assert "int8" in str(found.report(x))


def test_an_executor_is_bound_to_one_device(gpu):
    symbol = mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=2, name="dense")
    executor = symbol.simple_bind(gpu, x=(1, 3))
    (y,) = executor.forward(is_train=True, x=nd.ones((1, 3)), dense_weight=nd.ones((2, 3)))
    executor.backward()
    assert (y.context, y.tolist(), executor.grad_dict["x"].tolist()) == (gpu, [[3, 3]], [[2, 2, 2]])
    with pytest.raises(DeviceError, match=r"cannot bind an array on gpu\(0\) for cpu\(0\)"):
        symbol.bind(mx.cpu(), executor.arg_dict)
