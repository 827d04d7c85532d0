"""What a release offered still works, and the files that it saved give the results that it got.

The scripts `write_interface.py` and `write_release.py` in fixtures/ fill each release's folder.
"""

import functools
import importlib
import inspect
import json
import re
from inspect import Parameter

import numpy as onp
import pytest
from fixtures import write_interface, write_release

import minigluon as mx
from minigluon import gluon, nd, nn, np, npx
from minigluon.core.errors import ShapeError

from file_support import FIXTURES
from support import assert_close

TESTED = set()


def released(pattern):
    """Run a test on each such file of every release."""
    paths = sorted(FIXTURES.glob(f"release_*/{pattern}"))
    assert paths, pattern
    TESTED.update(paths)
    ids = [path.relative_to(FIXTURES).as_posix() for path in paths]
    return pytest.mark.parametrize("path", paths, ids=ids)


# Names, arguments and flags

POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
NAMED = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY


# The compiler filled these two slots of an `Op` at import; they were not for programs to set.
NEVER_OFFERED = r", fast=None, fast_gradients=None|minigluon\.core\.op\.Op\.fast\w*\n"


def signature(text):
    return inspect.signature(eval(f"lambda {text[1:-1]}: None"))


def keeps_default(was, now):
    if was.default is ...:
        return now.default is not now.empty
    return was.default in (was.empty, now.default)


def broken_calls(old, new):
    """The ways in which a call that fits the old signature fails, or changes, under the new one."""
    before, after = old.parameters.values(), new.parameters.values()
    kinds = {x.kind for x in after}
    places = [x for x in after if x.kind in POSITIONAL]
    keywords = {x.name: x for x in after if x.kind in NAMED}
    heirs = set()
    for place, was in enumerate(before):
        if was.kind in POSITIONAL:
            now = places[place] if place < len(places) else None
            fits = now and (was.kind not in NAMED or keywords.get(was.name) is now)
        else:
            now = keywords.get(was.name) if was.kind in NAMED else None
            fits = now or (Parameter.VAR_KEYWORD if was.kind in NAMED else was.kind) in kinds
        if not fits:
            yield f"{was.name} is gone or has moved"
        elif now and not keeps_default(was, now):
            yield f"the default of {was.name} has changed"
        heirs.add(now and now.name)
    took_extras = any(x.kind is x.VAR_POSITIONAL for x in before)
    for added in (x for x in after if x.kind in (*POSITIONAL, *NAMED) and x.name not in heirs):
        if added.default is added.empty:
            yield f"{added.name} is required"
        elif took_extras and added.kind in POSITIONAL:
            yield f"{added.name} takes one of the extra arguments"


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *, d=3)", False),
        ("(a, /, *, b=...)", "(renamed, b=5)", False),
        ("(a, b)", "(b, a)", True),
        ("(a)", "(a, /)", True),
        ("(a, b=1)", "(a, *, b=1)", True),
        ("(a, *, b=1)", "(a)", True),
        ("(a=1)", "(a=2)", True),
        ("(a=...)", "(a)", True),
        ("(a)", "(a, *, b)", True),
        ("(*a)", "(b=1, *a)", True),
        ("(a, **more)", "(a)", True),
    ],
)
def test_the_comparison_of_signatures(old, new, breaks):
    assert any(broken_calls(signature(old), signature(new))) == breaks


def look_up(path):
    return functools.reduce(getattr, path.split(".")[1:], mx)


def faults_of(line):
    if line.startswith("import "):
        importlib.import_module(line.removeprefix("import "))
        return []
    path, relation, other, arguments = re.fullmatch(r"([\w.]+)(?: (is|<) (.*))?(.*)", line).groups()
    value = look_up(path)
    if relation:
        holds = value is look_up(other) if relation == "is" else issubclass(value, look_up(other))
        return [] if holds else ["this no longer holds"]
    return [*broken_calls(signature(arguments), inspect.signature(value))] if arguments else []


@released("names.txt")
def test_every_name_is_there_and_takes_its_arguments(path):
    text, faults = path.read_text(encoding="utf-8"), []
    lines = re.sub(NEVER_OFFERED, "", text).splitlines()
    assert "import minigluon.gluon.nn" in lines
    for line in lines:
        try:
            faults += [f"{line}: {fault}" for fault in faults_of(line)]
        except (AttributeError, ImportError) as error:
            faults.append(f"{line}: {error}")
    assert not faults, "\n".join(faults)


@released("flags.json")
def test_every_command_takes_its_flags(path):
    commands, today = json.loads(path.read_text(encoding="utf-8")), write_interface.flags()
    assert "minigluon run" in commands
    for command, flags in commands.items():
        for flag, was in flags.items():
            now, where = today[command][flag], f"{command} {flag}"
            assert (now["values"], now["default"]) == (was["values"], was["default"]), where
            assert not now["choices"] or set() < set(was["choices"]) <= set(now["choices"]), where
        for flag in (flag for flag, now in today[command].items() if now["required"]):
            assert flag in flags and flags[flag]["required"], f"{command} {flag}"


# Files


def recorded(folder):
    with onp.load(folder / "expected.npz") as file:
        return np.array(file["x"]), dict(file)


@released("*-symbol.json")
def test_an_export_gives_its_results_and_can_be_exported_again(path, tmp_path):
    (x, expected), name = recorded(path.parent), path.name.removesuffix("-symbol.json")
    wanted = {key: expected[key] for key in (["rows", "last"] if name == "flow" else [name])}
    weights = next(path.parent.glob(f"{name}-0000.params"), None)
    first = nn.SymbolBlock.imports(path, "data", weights)
    first(x)
    symbol_file, params_file = first.export(tmp_path / "again", remove_amp_cast=False)
    for net in (first, nn.SymbolBlock.imports(symbol_file, "data", params_file)):
        found = net(x) if name == "flow" else {name: net(x)}
        assert list(found) == list(wanted)
        for key, y in found.items():
            assert_close(y, wanted[key], 1e-4)


@released("sizes-symbol.json")
def test_size_expressions_follow_the_input_as_far_as_the_guard_allows(path):
    net, (_, expected) = nn.SymbolBlock.imports(path, "data"), recorded(path.parent)
    assert_close(net(np.array(expected["larger"])), expected["sizes, larger"])
    with pytest.raises(ShapeError, match=r"write_release\.py"):
        net(np.ones((3, 2, 2, 2)))


@released("checkpoint-symbol.json")
def test_a_checkpoint_opens_as_a_symbol(path):
    x, expected = recorded(path.parent)
    symbol, arguments, _ = mx.model.load_checkpoint(path.with_name("checkpoint"), 0)
    assert symbol.list_outputs() == ["last_output"]
    [y] = symbol.eval(data=x.as_nd_ndarray(), **arguments)
    assert_close(y.asnumpy(), expected["checkpoint"])


@released("float.*")
def test_parameters_load(path):
    net, (x, expected) = write_release.cnn(), recorded(path.parent)
    net.load_parameters(path)
    assert_close(net(x), expected["float"], 1e-4)


@released("block-model.json")
def test_a_saved_block_loads(path):
    net, (x, expected) = write_release.cnn(), recorded(path.parent)
    net.load(path.with_name("block"))
    assert_close(net(x), expected["float"], 1e-4)


@released("trainer.states")
def test_training_carries_on(path):
    net, (x, expected) = write_release.cnn(), recorded(path.parent)
    net.load_parameters(path.with_name("float.params"))
    trainer = write_release.trainer_of(net)
    trainer.load_states(path)
    write_release.step(net, trainer, x)
    assert_close(net[-1].weight.data(), expected["weight after a step"], 1e-3)


@released("optimizers/*.states")
def test_an_optimizer_carries_on_with_its_settings_and_schedule(path):
    x, expected = recorded(path.parents[1])
    net = write_release.small_dense(np.array(expected[f"{path.stem} before"]))
    trainer = gluon.Trainer(net.collect_params(), path.stem)
    trainer.load_states(path)
    assert_close(write_release.two_steps(net, trainer, x), expected[f"{path.stem} after"])


@released("array*")
def test_arrays_keep_their_names_types_and_values(path):
    expected = {key: x for key, x in recorded(path.parent)[1].items() if key.startswith("array ")}
    found = nd.load(path) if path.suffix == ".nd" else npx.load(path)
    if path.suffix == ".npy":
        found, expected = {"float32": found}, {"array float32": expected["array float32"]}
    assert {f"array {name}" for name in found} == set(expected) != set()
    for name, array in found.items():
        onp.testing.assert_array_equal(array.asnumpy(), expected[f"array {name}"], strict=True)


@released("records.rec")
def test_records_are_found_by_their_index(path):
    with mx.recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, "r") as file:
        assert file.keys == [7, 3]
        for key, label in ((3, [1, 2]), (7, 1.5)):
            header, content = mx.recordio.unpack(file.read_idx(key))
            assert (header.id, content) == (key, b"x" * key)
            assert_close(header.label, label)


def test_no_released_file_is_left_out():
    companions = "expected.npz", "-0000.params", "block-model.params", "records.idx"
    files = {path for path in FIXTURES.glob("release_*/**/*") if path.is_file()}
    assert [path for path in files - TESTED if not path.name.endswith(companions)] == []
