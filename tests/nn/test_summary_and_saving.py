"""`Block.summary`, `Block.save` and `Block.load`."""

import json

import pytest

from minigluon import gluon, nn, np
from minigluon.core.errors import FormatError, ShapeError

from support import assert_close, chain, scrambled


def model():
    shared, net = nn.Dense(3), nn.Sequential()
    net.add(chain(nn.Dense(3), nn.BatchNorm()), shared, shared)
    shared.initialize()
    return net


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.filterwarnings("ignore:all blocks of this Sequential")
def test_summary_lists_each_call_and_counts_parameters(hybridize, capsys):
    net = model()
    net.hybridize(hybridize)
    net.summary(np.ones((2, 4)))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[3:8] == [
        *("Input (2, 4) 0", "Dense-1 (2, 3) 15", "BatchNorm-2 (2, 3) 12"),
        *("Dense-3 (2, 3) 12", "Dense-4 (2, 3) 12"),
    ]
    assert [int(line.split(": ")[1].split()[0]) for line in lines[9:14]] == [51, 45, 6, 12, 39]


def test_a_failed_summary_leaves_no_hooks():
    net = chain(nn.Dense(3, in_units=2))
    with pytest.raises(ShapeError):
        net.summary(np.ones((2, 4)))
    assert not net[0]._forward_hooks


def test_load_restores_values_dtypes_and_modes(tmp_path):
    net, fresh, x = model(), model(), np.ones((2, 4), "float64")
    net.cast("float64")
    scrambled(net, x)[0].hybridize()
    net.save(tmp_path / "net")
    fresh.load(tmp_path / "net")
    assert_close(fresh(x), net(x))
    assert (fresh[0]._active, fresh[1]._active) == (True, False)


def test_load_refuses_another_model_and_changes_nothing(tmp_path):
    chain(nn.Dense(1, in_units=1), nn.ELU()).save(tmp_path / "net")
    other = chain(nn.Dense(1, in_units=1, weight_initializer="ones"), nn.SELU())
    with pytest.raises(FormatError, match="ELU at '1', where this model has SELU"):
        other.load(tmp_path / "net")
    assert other[0].weight.data().item() == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "damaged"),
        (json.dumps({"format_version": 1, "blocks": [3]}), "net-model.json"),
        (json.dumps({"format_version": 99}), "upgrade minigluon"),
        (json.dumps({"hybridsequential0": {}}), "from MXNet"),
    ],
)
def test_load_explains_a_bad_outline(content, message, tmp_path):
    (tmp_path / "net-model.json").write_text(content)
    with pytest.raises(FormatError, match=message):
        chain().load(tmp_path / "net")


def test_summary_counts_a_wrapped_cell_once(capsys):
    cell = gluon.rnn.ResidualCell(gluon.rnn.RNNCell(2))
    cell.initialize()
    cell.summary(np.ones((1, 2)), cell.begin_state(1))
    assert "Total params: 12 " in capsys.readouterr().out
