import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import minigluon as mx
from minigluon import autograd, debug, nn, np, npx
from minigluon.backends.cpu.kernels import epilogue
from minigluon.backends.cpu.runtime import jit
from minigluon.ops.activation import relu

from support import block_of, chain, scrambled

NASTY = '<b>"a" & \\b</b>'


@pytest.fixture
def x():
    return np.random.normal(size=(2, 3, 6, 6))


@pytest.fixture
def net(x):
    layers = nn.Conv2D(8, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Dropout(0.5), nn.Dense(2)
    net = scrambled(chain(*layers), x)
    net.hybridize()
    return net


def test_a_graph_prints_each_node_with_its_type_and_block():
    net = chain(nn.Dense(5, "relu"))
    assert repr(debug.traced_graph(net, np.ones((2, 3)))).splitlines() == [
        "graph(data: f32[2,3], 0.weight: f32[5,3], 0.bias: f32[5]):",
        "  %0: f32[2,5] = fully_connected(data, 0.weight, 0.bias, num_hidden=5)  # 0",
        "  %1: f32[2,5] = relu(%0)  # 0.act",
        "  return %1",
    ]
    rows = debug.optimized_graph(net, np.ones((2, 3))).table().rows
    assert [(row[0], row[1], row[3]) for row in rows[-1:]] == [("gemm+add+relu", "f32[2,5]", "0")]
    assert "matmul" in str(debug.backward_graph(net, np.ones((2, 3))))


def test_names_stay_text_in_html_svg_and_dot(x, tmp_path):
    net = nn.HybridSequential()
    net.register_child(nn.Activation("relu"), NASTY)
    graph = debug.traced_graph(net, x)
    graph.picture().save(tmp_path / "net.svg")
    for markup in (graph._repr_html_(), (tmp_path / "net.svg").read_text()):
        assert NASTY in [element.text for element in ElementTree.fromstring(markup).iter()]
    assert r'\n<b>\"a\" & \\b</b>"' in graph.picture().source


def test_what_xml_cannot_hold_is_left_out_of_svg(x):
    net = nn.HybridSequential()
    net.register_child(nn.Activation("relu"), "a\x00\ud800\ufffeb")
    markup = debug.traced_graph(net, x).picture()._repr_svg_()
    assert "a   b" in [element.text for element in ElementTree.fromstring(markup).iter()]


def test_each_retrace_has_its_reason(net, x):
    net(x)
    net(x[:1])
    with autograd.record():
        net(x[:1])
    net[1]._kwargs["eps"] = 0.5
    net(x)
    net[3]._rate = 0.1
    net(x)
    assert [reason for _, _, reason in debug.retraces(net).rows] == [
        "it is the first call",
        "array 0 is f32[1,3,6,6], not f32[2,3,6,6]",
        "training is on; recording is on",
        "BatchNorm._kwargs changed",
        "Dropout._rate changed",
    ]


def test_a_block_that_keeps_retracing_warns():
    block = block_of(lambda self, x, step: x * step)
    block.hybridize()
    with pytest.warns(UserWarning, match=r"traced 32 times, now because the arguments are .*31"):
        for step in range(40):
            block(np.ones(1), float(step))


def test_a_profile_covers_forward_and_backward(net, x, tmp_path):
    with debug.profile() as profile:
        for _ in range(3):
            with autograd.record():
                y = net(x)
            y.backward()
    rows = [row for row in profile.table().rows if row[4].startswith("gemm") and row[6] == "0"]
    assert sorted((row[1], float(row[2]), row[3]) for row in rows) == [
        (3, 0.9, "kernel"),
        (3, 1.0, "kernel"),
    ]
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == len(profile.timings)
    assert {event["ph"] for event in events} == {"X"}


def test_check_passes_and_changes_nothing(net, x):
    before = net[1].running_mean.data().copy()
    mx.random.seed(1)
    with autograd.record():
        assert debug.check(net, x)
    drawn = np.random.uniform()
    mx.random.seed(1)
    assert drawn == np.random.uniform()
    assert (net[1].running_mean.data() == before).all()


def test_check_names_the_first_nan(net, x):
    net[1].running_var.data()[2] = -1
    assert repr(debug.check(net, x)) == "batch_norm in block '1': NaN appears here"
    x[0] = np.nan
    assert repr(debug.check(net, x)) == "convolution in block '0': NaN comes in with 'data'"


def test_check_finds_a_graph_that_a_file_has_made_stale(x, tmp_path):
    (tmp_path / "factor").write_text("2")
    path = str(tmp_path / "factor")
    block = block_of(lambda self, x: npx.relu(x) * int(Path(path).read_text()))
    block.hybridize()
    block(x)
    (tmp_path / "factor").write_text("3")
    verdict = debug.check(block, x)
    assert not verdict
    assert verdict.node.op.name == "multiply_scalar"


def test_check_finds_a_faulty_kernel(net, x, monkeypatch):
    monkeypatch.setitem(epilogue._CONVERTING, relu, abs)
    monkeypatch.setattr(jit, "_generators", str)  # so that the cache goes by the faulty IR
    monkeypatch.setattr("minigluon.backends.cpu.runtime.table.compiled", jit.compiled.__wrapped__)
    assert repr(debug.check(net, x)).startswith("relu in block '2': compiled code gives")


def test_viz_summarizes_and_draws_a_symbol(capsys):
    hidden = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="hidden")
    symbol = mx.sym.Activation(hidden, act_type="relu", name="act")
    mx.viz.print_summary(symbol, shape={"data": (2, 3)})
    assert [line.split() for line in capsys.readouterr().out.splitlines()[1:]] == [
        ["hidden", "(fully_connected)", "f32[2,4]", "16", "data"],
        ["act", "(relu)", "f32[2,4]", "0", "hidden"],
        ["Total", "params:", "16"],
    ]
    assert [box.lines[0] for box in mx.viz.plot_network(symbol).boxes] == [
        "data",
        "fully_connected",
        "relu",
    ]
    assert "hidden_weight" in mx.viz.plot_network(symbol, hide_weights=False).source


def test_viz_counts_recurrent_weights_and_leaves_the_symbol_alone(capsys):
    symbol = mx.sym.RNN(mx.sym.var("data"), state_size=4, num_layers=1, mode="gru")
    mx.viz.print_summary(symbol, shape={"data": (2, 1, 3)})
    assert capsys.readouterr().out.endswith(f"Total params: {3 * 4 * (3 + 4 + 2)}\n")
    mx.viz.print_summary(symbol)
    assert "f32" not in capsys.readouterr().out


def test_a_second_hybridize_is_blamed_for_the_trace_after_it():
    net = nn.Activation("relu")
    for rows in (1, 2):
        net.hybridize()
        net(np.ones(rows))
    assert "hybridized again" in str(debug.retraces(net))


def test_check_leaves_lists_and_kept_arrays_alone():
    class Remembering(nn.HybridBlock):
        def forward(self, x, cache):
            cache.append(x * 2)
            self.seen.append(x + 1)
            self.total, self.last = self.total + x, x * 3
            return self.total

    net, cache = Remembering(), []
    net.total, net.seen = np.zeros(2), []
    assert debug.check(net, np.ones(2), cache)
    assert (cache, net.seen, net.total.tolist(), hasattr(net, "last")) == ([], [], [0, 0], False)
