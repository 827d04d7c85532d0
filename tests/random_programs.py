"""Random programs, run in every way and at several sizes in a row, and compared with eager NumPy.

`python tests/random_programs.py FIRST COUNT` runs many; the tests run sixty.
"""

import functools
import random
import re
import sys
import tempfile
import traceback
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as onp

import minigluon as mx
from minigluon import autograd, debug, nn, np, npx
from minigluon.compiler.passes.attention import recomputation
from minigluon.core.device import CPU

from guard_pages import guard_pages
from support import arrays_in, assert_close, block_of, reimported

# All values are (batch, channels, side, side). The sizes lie around lanes, tiles and panels.
CHANNELS = (4, 4, 4, 4, 16, 22, 32)
BATCHES = (2, 2, 3, 3, 4, 5, 6, 7, 9)
SIDES = (2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 23, 31, 32, 33)

# fmt: off
EXPRESSIONS = [
    "{a} + {b}", "{a} - {b} * 0.5", "{a} * np.tanh({b})", "{a} / (1 + abs({b}))", "npx.sigmoid({a}) * 2",
    "npx.relu({a} + 0.1)", "np.maximum({a}, {b} + 0.3)", "np.where({a} > 0.2, {b}, {c})", "np.sin({a})",
    "{a} + {b}.mean(0)", "{a} * {b}.mean((2, 3), keepdims=True)", "{a} - {b}[0, :, :1]", "{a} + {b}.sum() / {b}.size",
    "{a} * self.gain.data()", "{a} + np.arange(side) / side", "{a} + np.array([1, 0] * (channels // 2))[:, None, None]",
    "{a}.swapaxes(2, 3)", "{a}[:, ::-1]", "{a}[::-1]", "{a}[:, [1, 1, 3, *range(channels - 3)]]", "{a}.reshape({a}.shape[0], side**2, channels).swapaxes(1, 2).reshape({a}.shape)",
    "np.concatenate([{a}[:, :1], {b}[:, 1:]], 1)", "np.stack([{a}, {b}]).mean(0)", "{a} @ {b} / side", "npx.softmax({a}, axis=1)",
    "npx.softmax({a} @ {b}.mT / side) @ {c}", "np.tril({a})", "np.concatenate([{a}[..., side // 2:], {b}[..., :side // 2]], 3)", "{a} - {b}.max(3, keepdims=True)",
    "{a} * 0.5 if side > 8 else {b} + 0.1", "{a} + {b}[:3].sum(0) * (side % 2)", "{a} / len(str(side))", "{a} + {b}[{c}[:, 0, 0, 0] > 0].sum(0) / 4",
    "{a}.detach() * {b}", "npx.stop_gradient({a}) + {b}", "{a} + np.random.uniform(size=(channels, side, 1))",
    "self.conv({a})", "self.conv({a})", "self.grouped({a})", "self.depthwise({a})", "self.dense({a}.swapaxes(1, 3)).swapaxes(1, 3)", "self.twin({a}.swapaxes(1, 3)).swapaxes(1, 3)",
    "self.norm({a})", "self.norm(self.conv({a}))", "npx.relu(self.norm(self.grouped({a})) + {b})", "self.drop({a})",
    "self.average({a})", "self.largest({a} + np.arange(side**2).reshape(side, side) % 9 / 7)", "{a} + self.strided({b}).mean(2, keepdims=True)[..., :1]",
    "self.up(self.strided({a}))[:, :, :side, :side]",
    "np.cumsum({a}, 3) / side", "np.sort({a}, 2)", "np.take_along_axis({a}, ({b} + np.arange(side) / 999).argsort(3), 3)", "(abs({a}) + 0.5) ** np.cos({b})", "np.arctan2({a}, abs({b}) + 1)",
    "{a}[:, :, np.arange(side, dtype='int32') * 5 % side]", "npx.index_add({a}.swapaxes(0, 2), np.arange(side)[None] // 2, {b}.swapaxes(0, 2)).swapaxes(0, 2) / 2",
    "npx.attention({a}, {b}, {c}, causal=True, dropout=0.2)", "np.tanh({a}.astype('float64')).astype('float32')", "{a} + np.random.normal(size=(side,))",
    "{a} + self.wide({b}).mean((2, 3), keepdims=True)",
    # Blank regions, and one pixel of another magnitude
    "{a} * (self.positive(blanked(abs({b}) + 0.5)) > 0)", "np.sqrt(self.positive(blanked({a} * {a} + 0.1)).detach()) + {b}",
    "self.conv(blanked({a}))", "np.tanh(self.positive(spiked({a}, 1e6)))", "self.positive(spiked({a}, 1e15)).clip(-3, 3)",
]
PYTHON_STATE = [
    "{a} * SCALE", "{a} + self.config.shift", "{a} * type(self).gain_factor", "{a} * scale_of(TABLE)", "{a} if FLAGS['first'] else {b} * 0.5",
    "{a} + float(WEIGHTS.sum())", "{a} + {b} * (x is y)", "{a} * random.random()", "{a} + onp.random.rand()", "{a} + self.config.tick() / 9",
    "{a} * (0.5 if 'seen' in self.marks else self.marks.add('seen') or 1)", "{a} * (ORDER.reverse() or ORDER[0])", "{a} + ramp(side)",
]
PRELUDE = """
SCALE, TABLE, FLAGS, ORDER, WEIGHTS = 1, {"scale": [1]}, {"first": True}, [1, 0.5], onp.zeros(3)
scale_of = lambda table: table["scale"][0]
ramp = functools.lru_cache(lambda n: np.arange(n) / n)
blanked = lambda v: v * (np.arange(v.shape[3]) % 11 < 4)
spiked = lambda v, size: v + size * (np.arange(v.shape[2] * v.shape[3]) == 7).reshape(v.shape[2:])

class Config:
    shift = ticks = 0
    def tick(self):
        self.ticks += 1
        return self.ticks

def change(block, which, value):
    global SCALE
    if which == 0: SCALE = value
    if which == 1: block.config.shift = value
    if which == 2: type(block).gain_factor = value
    if which == 3: TABLE["scale"][0] = value
    if which == 4: FLAGS["first"] ^= True
    if which == 5: WEIGHTS[1] = value
    if which == 6: block.marks.clear()
"""
WRITES = [
    "{t} += {a}", "{t} *= 0.5", "{t}[0] = {a}[-1]", "{t}[:, 1] = 0.25", "{t}[..., ::2] = {a}[..., :(side + 1) // 2]",
    "view = {t}[1:]; view -= {a}[:1]", "view = {t}[0]; {t} += 1; {t}[-1] = view * 0.5", "view = {t}.detach(); view *= 2",
    "view = {t}[:, 0]; view += 9", "{t}[{a} > 0.3] = 0",
]
# fmt: on


class Writer:
    """Writes the source of a `forward`."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.recording = self.rng.random() < 0.6
        self.training = self.rng.random() < 0.6
        # A file leaves out what the results do not depend on, with its draws and statistics.
        self.uses_all = self.rng.random() < 0.6
        self.channels = self.rng.choice(CHANNELS)
        # Both axes change at the second call. Some programs also get a size of 1, or of 0 at last.
        self.sizes = [*zip(self.rng.sample(BATCHES[1:], 5), self.rng.sample(SIDES, 5), strict=True)]
        self.sizes[0] = 2, 3
        self.sizes += self.rng.choice([[(1, 5), (1, 8)], [(3, 1)], [(0, 4)], *[[]] * 9])
        self.has_state = self.rng.random() < 0.3
        if self.has_state:  # a graph must then be stale at sizes that it has seen
            self.sizes[2:5] = self.rng.choices(self.sizes[:2], k=3)
        self.lines = ["def forward(self, x, y):", "    _, channels, side, _ = x.shape"]
        self.count = 0
        names = self.statements(["x", "y"], 1, self.rng.randint(2, 7))
        second, third = self.rng.choices(names[2:], k=2)
        self.add(1, f"return {names[-1]}, [{self.rng.choice(names)} * 1, {second}], {third} * 2")

    def add(self, depth, text):
        self.lines.append("    " * depth + text)

    def fresh(self):
        self.count += 1
        return f"v{self.count}"

    def fill(self, template, names, **more):
        a = names[-1] if self.rng.random() < 0.6 else self.rng.choice(names)
        return template.format(a=a, b=self.rng.choice(names), c=self.rng.choice(names), **more)

    def statements(self, names, depth, count):
        names = list(names)
        for _ in range(count):
            roll, name = self.rng.random(), self.fresh()
            if roll < 0.15 and depth < 3:
                self.control_flow(name, names, depth)
            elif roll < 0.3:
                # Eager code may write only to what is off the tape, and only values that are too.
                suffix = ".detach()" * self.recording
                self.add(depth, self.fill(f"{name} = {{a}}{suffix} * 1", names))
                self.add(
                    depth, self.fill(self.rng.choice(WRITES), [n + suffix for n in names], t=name)
                )
            elif self.has_state and roll > 0.65:
                self.add(depth, f"{name} = {self.fill(self.rng.choice(PYTHON_STATE), names)}")
            elif roll < 0.35:
                self.add(
                    depth,
                    f"with autograd.{self.rng.choice(['pause', 'train_mode', 'predict_mode'])}():",
                )
                self.add(depth + 1, f"{name} = {self.fill(self.rng.choice(EXPRESSIONS), names)}")
            else:
                self.add(depth, f"{name} = {self.fill(self.rng.choice(EXPRESSIONS), names)}")
            names.append(name)
        if self.uses_all:
            self.add(depth, f"{names[-1]} = ({' + '.join(names[-count:])}) / {count}")
        return names

    def function(self, names, depth, parameters, result):
        name = self.fresh()
        self.add(depth, f"def {name}({', '.join(parameters)}):")
        is_rebinding = self.has_state and depth == 1 and self.rng.random() < 0.2
        self.lines += ["        nonlocal y", "        y = y * 0.5"] * is_rebinding
        arrays = [parameter for parameter in parameters if parameter.startswith("v")]
        inner = self.statements([*names, *arrays], depth + 1, self.rng.randint(1, 3))
        self.add(depth + 1, f"return {result.format(last=inner[-1], other=self.rng.choice(inner))}")
        return name

    def control_flow(self, name, names, depth):
        kind, first, second = self.rng.randrange(3), self.fresh(), self.fresh()
        if kind == 0:
            sides = [self.function(names, depth, [first], "{last}") for _ in range(2)]
            call = f"npx.cond(lambda v: v.mean() > 0.05, {sides[0]}, {sides[1]}, [{{a}}])"
        elif kind == 1:
            step = self.function(names, depth, [first, second], "{other}, np.tanh({last})")
            self.add(
                depth,
                self.fill(
                    f"rows, last = npx.foreach({step}, np.stack([{{a}}, {{b}}]), {{c}})", names
                ),
            )
            call = "rows.mean(0) + last"
        else:
            step = self.function(names, depth, ["i", first], "{other}, [i + 1, np.tanh({last})]")
            test = "lambda i, v: i < 1 + (v.mean() > 0.05)"
            self.add(
                depth,
                self.fill(
                    f"rows, last = npx.while_loop({test}, {step}, [np.zeros(()), {{a}}], 3)", names
                ),
            )
            call = "rows.mean(0) + last[1]"
        self.add(depth, self.fill(f"{name} = {call}", names))


def build(writer, seed):
    source, channels = "\n".join(writer.lines), writer.channels
    modules = {"np": np, "npx": npx, "autograd": autograd, "onp": onp, "random": random}
    scope = {"__name__": __name__, "functools": functools, **modules}
    exec(PRELUDE + source, scope)
    mx.random.seed(seed)
    dense = nn.Dense(channels, flatten=False, in_units=channels, weight_initializer="xavier")
    block = block_of(
        scope["forward"],
        config=scope["Config"](),
        marks=set(),
        positive=nn.Conv2D(
            channels,
            3,
            padding=1,
            use_bias=False,
            in_channels=channels,
            weight_initializer=mx.init.Constant(0.2 / channels),
        ),
        conv=nn.Conv2D(channels, 3, padding=1, in_channels=channels, weight_initializer="xavier"),
        grouped=nn.Conv2D(
            channels, 1, groups=2, use_bias=False, in_channels=channels, weight_initializer="xavier"
        ),
        depthwise=nn.Conv2D(
            channels, 3, padding=2, dilation=2, groups=channels, in_channels=channels
        ),
        strided=nn.Conv2D(channels, 2, strides=2, padding=1, in_channels=channels),
        wide=nn.Conv2D(channels, 7, strides=5, padding=3, in_channels=channels),
        up=nn.Conv2DTranspose(channels, 2, 2, in_channels=channels),
        dense=dense,
        twin=nn.Dense(channels, "tanh", flatten=False, in_units=channels).share_parameters(
            {"weight": dense.weight}
        ),
        norm=nn.BatchNorm(epsilon=0.1, in_channels=channels, beta_initializer="uniform"),
        drop=nn.Dropout(0.25),
        average=nn.AvgPool2D(3, 1, 1, count_include_pad=False),
        largest=nn.MaxPool2D(3, 1, 1),
        gain=nn.Parameter(shape=(channels, 1, 1), init=mx.init.Normal(1)),
    )
    type(block).gain_factor, type(block).change = 1, scope["change"]
    return block


def observe(block, writer, seed, nudge=0):
    """Everything that a call at each size leaves behind."""
    rng, found = onp.random.default_rng(seed), {}
    for module in (mx.random, random, onp.random):
        module.seed(seed)
    plan = random.Random(seed)
    for call, (batch, side) in enumerate(writer.sizes):
        values = rng.standard_normal((2, batch, writer.channels, side, side), "float32")
        x, y = np.array(values * (1 + nudge * rng.standard_normal(values.shape, "float32")))
        x, y = x.copy(), y.copy()
        x.attach_grad()
        y = x if writer.has_state and plan.random() < 0.2 else y
        for which in plan.sample(range(7), 2 * writer.has_state):
            block.change(which, plan.uniform(0.5, 1))
        for param in block.collect_params().values():  # backward leaves what it does not reach
            if param.grad_req != "null":
                param.grad()[...] = 1
        with mx.core.state.modes(recording=writer.recording, training=writer.training):
            results = arrays_in(block(x, y))
            if call < 2 or plan.random() < 0.15:  # or else a backward graph serves new sizes
                heads = plan.sample(range(len(results)), plan.randint(1, len(results)))
            loss = sum(np.sin(result).sum() for result in (*(results[n] for n in heads), x))
        if writer.recording:
            loss.backward()
        found |= {
            (call, index): array.asnumpy() for index, array in enumerate([*results, x.grad, y])
        }
        for name, param in block.collect_params().items():
            values = (param.data() if param.grad_req == "null" else param.grad()).asnumpy()
            is_left = param.grad_req != "null" and (values == 1).all()
            found[call, name] = values * (not is_left)
            if not isinstance(block, nn.SymbolBlock):  # as in MXNet, a file's branch gives zeros
                found[call, name, "is left alone"] = onp.float32(is_left)
    return found | {"next draw": np.random.uniform().asnumpy()}


def compare(found, expected, tolerance=3e-4):
    for key, array in found.items():
        if key in expected:
            try:
                assert_close(array, expected[key], tolerance)
            except AssertionError as error:
                raise AssertionError(f"{key} differs: {error}") from None


def check_program(seed, folder, device=CPU):
    """False if the program is too sensitive to rounding to judge; raises if it is judged wrong."""
    writer = Writer(seed)
    source = "\n".join(writer.lines)
    if not writer.sizes[-1][0] and "def v" in source and re.search(r"\[0[],]|\[-1]|\.size", source):
        writer.sizes.pop()  # a graph refuses a missing row even in a branch that is not taken
    with debug.reference():
        try:
            expected = observe(build(writer, seed), writer, seed)
        except (IndexError, ZeroDivisionError, mx.MXNetError):
            assert writer.sizes.pop()[0] == 0  # which has no first row, and no mean
            expected = observe(build(writer, seed), writer, seed)
    with device:
        return _agrees(writer, seed, folder, expected)


def _agrees(writer, seed, folder, expected):
    source = "\n".join(writer.lines)
    sample = np.ones((2, 2, writer.channels, 3, 3))
    blocks = [build(writer, seed)]
    if seed % 2:
        blocks[0].hybridize()
    else:
        blocks[0].optimize_for(*sample, backend="ONEDNN")
    updates_always = "train_mode" in source and "norm" in source  # which a file cannot do
    steers_python = "side > 8" in source or "len(" in source or writer.has_state
    if writer.uses_all and not (updates_always or steers_python) and seed % 4 < 2:
        blocks.append(reimported(build(writer, seed), folder, *(x.copy() for x in sample)))
    try:
        for block in blocks:
            guarded = guard_pages() if seed % 5 == 0 else nullcontext()
            recomputing = mock.patch.object(recomputation, "FEWEST_SCORES", seed % 3 * 10_000)
            with guarded, recomputing, warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".* runs eagerly until")
                compare(observe(block, writer, seed), expected)
    except AssertionError as error:
        try:
            # Either rounding is magnified, or it breaks a near tie and the result jumps.
            for nudge, tolerance in ((3e-7, 1e-4), (1e-6, 1e-4), (4e-6, 1e-2)):
                for sign in (1, -1):
                    with debug.reference(), CPU:
                        nudged = observe(build(writer, seed), writer, seed, sign * nudge)
                    compare(nudged, expected, tolerance)
        except AssertionError:
            return False
        where = f"seed {seed}, block {blocks.index(block)}"
        raise AssertionError(f"{where}: {str(error)[:500]}\n{source}") from None
    return True


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    outcomes = {True: 0, False: 0, None: 0}
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(first, first + count):
            try:
                outcomes[check_program(seed, Path(scratch))] += 1
            except Exception:
                outcomes[None] += 1
                print(f"seed {seed}", traceback.format_exc(-3), flush=True)
    print("{} agree, {} too sensitive to judge, {} wrong".format(*outcomes.values()))
    sys.exit(outcomes[None] > 0)
