"""Damaged files for our parsers, which must load them or raise a `FormatError` that names them.

`python tests/fuzzing.py MINUTES` searches at random. The tests run a short, seeded search.
"""

import faulthandler
import functools
import io
import json
import sys
import tempfile
import time
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import numpy as onp
from fixtures import write_release
from hypothesis import HealthCheck, given, settings, strategies as st
from safetensors.numpy import save as to_safetensors

import minigluon as mx
from minigluon.core.errors import FormatError
from minigluon.formats.mxnet import spellings, symbol

FIXTURES = Path(__file__).with_name("fixtures")
RELEASE = FIXTURES / "release_0_1"
EDGES = [0, 1, 2, 3, 12, 33, 255, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63 - 1, -1, -2]
TEXTS = ["", "None", "True", "()", "[0]", "(1, 0)", "(2,", "((1,),)", "nan", "1e999", "1.5", "é"]
TEXTS += ["[[", "{}", '{"operator": "pow", "operands": [9, "9"], "sample": 1}', *map(str, EDGES)]
LEAVES = st.sampled_from([*EDGES, *TEXTS, None, True, 0.5, float("inf"), [], {}, [[0, 0]], "null"])


def array_files():
    arrays = {"a": onp.arange(6.0).reshape(2, 3).T, "b": onp.array(True), "c": onp.ones(0, "i2")}
    found = [to_safetensors({name: x.copy() for name, x in arrays.items()})]
    for save in (onp.savez, onp.savez_compressed, lambda file, a, **_: onp.save(file, a)):
        save(buffer := io.BytesIO(), **arrays)
        found.append(buffer.getvalue())
    names = [
        "mxnet/sparse.params",
        "mxnet/v1_attention-0000.params",
        "release_0_1/int8-0000.params",
    ]
    return found + [(FIXTURES / name).read_bytes() for name in names]


def damaged_bytes(draw, content):
    content = bytearray(content)
    for _ in range(draw(st.integers(1, 3))):
        at, kind = draw(st.integers(0, len(content))), draw(st.integers(0, 5))
        if kind == 0:
            del content[at : at + draw(st.sampled_from([1, 4, 8, len(content)]))]
        elif kind == 1:
            content[at:at] = draw(st.binary(min_size=1, max_size=8))
        elif kind == 2:
            content[at : at + 1] = draw(st.binary(min_size=1, max_size=1))
        else:
            size = draw(st.sampled_from([4, 8]))
            number = draw(st.sampled_from(EDGES)) % 256**size
            content[at : at + size] = number.to_bytes(size, "little")
    return bytes(content)


def places_in(item):
    """(container, key) for everything in a JSON document."""
    for key in item if isinstance(item, dict) else range(len(item)):
        yield item, key
        if isinstance(item[key], dict | list):
            yield from places_in(item[key])


def damaged_json(draw, content):
    if draw(st.integers(0, 9)) == 9:
        return damaged_bytes(draw, content)
    document = json.loads(content)
    places = list(places_in(document))
    somewhere = st.integers(0, len(places) - 1).map(places.__getitem__)
    for (holder, key), kind in draw(st.lists(st.tuples(somewhere, st.integers(0, 5)), max_size=3)):
        if key not in (holder if isinstance(holder, dict) else range(len(holder))):
            continue
        old = holder[key]
        if kind == 0:
            del holder[key]
        elif key == "op":
            holder[key] = draw(st.sampled_from(sorted(spellings.by_name())))
        elif kind == 1 and isinstance(old, list):
            old += json.loads(json.dumps(old[-1:]))
        elif kind == 2 and isinstance(old, str) and old[:1] in "[{(":  # JSON or a tuple, as text
            holder[key] = damaged_bytes(draw, old.encode()).decode("latin-1")
        elif kind < 5 and isinstance(old, str | int):
            holder[key] = draw(st.sampled_from(TEXTS if isinstance(old, str) else EDGES))
        else:
            holder[key] = json.loads(json.dumps(draw(LEAVES)))
    return json.dumps(document).encode()


def damaged_archive(draw, content):
    """Damage inside a member, where the archive's checksum would otherwise catch it."""
    if not content.startswith(b"PK") or draw(st.booleans()):
        return damaged_bytes(draw, content)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if "header.npy" in members and draw(st.booleans()):
        header = damaged_json(draw, onp.load(io.BytesIO(members["header.npy"])).tobytes())
        onp.save(buffer := io.BytesIO(), onp.frombuffer(header, "uint8"))
        members["header.npy"] = buffer.getvalue()
    else:
        name = draw(st.sampled_from(sorted(members)))
        members[name] = damaged_bytes(draw, members[name])
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return buffer.getvalue()


def open_symbol(path):
    mx.nn.SymbolBlock(symbol.load(path), [])
    loaded = mx.sym.load(path)
    again = mx.sym.fromjson(loaded.tojson(remove_amp_cast=False))
    assert again.list_outputs() == loaded.list_outputs()
    assert len(mx.sym.fromjson(loaded.tojson()).list_outputs()) == len(loaded.list_outputs())


def open_outline(path):
    prefix = str(path).removesuffix("-model.json")
    Path(f"{prefix}-model.params").write_bytes((RELEASE / "block-model.params").read_bytes())
    write_release.cnn().load(prefix)


@functools.cache
def trained_net():
    net = write_release.cnn()
    net.load_parameters(RELEASE / "float.params")
    return net


def open_states(path):
    write_release.trainer_of(trained_net()).load_states(path)


def contents(pattern):
    return [path.read_bytes() for path in sorted(FIXTURES.glob(pattern))]


# What opens a kind of file, sound examples of it, and how to damage one.
TARGETS = {
    "arrays": (mx.npx.load, array_files(), damaged_archive),
    "symbol": (open_symbol, contents("*/*-symbol.json"), damaged_json),
    "outline": (open_outline, contents("release_0_1/block-model.json"), damaged_json),
    "states": (open_states, contents("release_0_1/trainer.states"), damaged_archive),
}


def search(target, folder, examples, *, seeded):
    """How many files were "opened" and how many "refused". Any other outcome raises."""
    (load, originals, damage), path, outcomes = TARGETS[target], folder / "f-model.json", Counter()

    @settings(
        max_examples=examples,
        derandomize=seeded,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    @given(st.data())
    def attempt(data):
        original = originals[data.draw(st.integers(0, len(originals) - 1))]
        path.write_bytes(damage(data.draw, original))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # NumPy's, about odd npy headers
                load(path)
            outcomes["opened"] += 1
        except FormatError as error:
            outcomes["refused"] += 1
            if path.name not in str(error):
                raise

    attempt()
    return outcomes


def main(minutes):
    end, totals = time.monotonic() + 60 * minutes, Counter()
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < end:
            for target in ("symbol", "arrays", "symbol", "arrays", "states", "outline"):
                faulthandler.dump_traceback_later(300, exit=True)  # a hang
                totals += search(target, Path(folder), 500, seeded=False)
    faulthandler.cancel_dump_traceback_later()
    print(dict(totals))  # noqa: T201


if __name__ == "__main__":
    main(float(sys.argv[1]))
