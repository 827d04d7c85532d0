"""As `programs.py`, for training on symbols and for what 1.x computes otherwise than 2.0.

Under MXNet 1.9.1, `python symbols.py > symbols.json` makes that file.
"""

import contextlib
import io
import logging
import random
import tempfile
from pathlib import Path

import mxnet as mx
import numpy as onp
from mxnet import autograd, gluon, nd, sym
from programs import ByName, report, wave

PROGRAMS = {}
FIXED = {"fixed_param_names": ["act_gamma"]}  # MXNet multiplies its gradient by the slope
TWO = [mx.cpu(0), mx.cpu(1)]


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def classifier():
    x = sym.FullyConnected(sym.var("data"), num_hidden=4, name="fc1")
    x = sym.LeakyReLU(sym.BatchNorm(x, fix_gamma=False, name="bn"), act_type="prelu", name="act")
    x = sym.FullyConnected(x, sym.var("fc2_weight", lr_mult=2), num_hidden=3, name="fc2")
    return sym.SoftmaxOutput(x, normalization="batch", name="softmax")


def samples():
    return mx.io.NDArrayIter(wave(14, 5) * nd.arange(5), nd.arange(14) % 3, 8)


def by_name(*dicts):
    return [sorted(arrays.items()) for arrays in dicts]


def run(symbol, **inputs):
    """The outputs and the gradients, with parameters that follow from their names."""
    if set(inputs) == set(symbol.list_inputs()):  # MXNet cannot infer through all control flow
        gradients = {name: nd.zeros_like(x) for name, x in inputs.items()}
        executor = symbol.bind(mx.cpu(), {name: x.copy() for name, x in inputs.items()}, gradients)
    else:
        executor = symbol.simple_bind(mx.cpu(), **{name: x.shape for name, x in inputs.items()})
    for name, array in executor.arg_dict.items():
        ByName()._init_weight(name, array)
    executor.forward(is_train=True, **inputs)
    executor.backward([wave(*y.shape) for y in executor.outputs])
    return executor.outputs, by_name(executor.grad_dict)


@program
def fit_on_one_device_and_on_two():
    found = []
    for context in (mx.cpu(), TWO):
        module, seen = mx.mod.Module(classifier(), context=context, **FIXED), []
        module.fit(
            samples(),
            eval_metric=["acc", "ce"],
            optimizer_params={"learning_rate": 0.5, "momentum": 0.9, "wd": 0.1},
            initializer=ByName(),
            batch_end_callback=lambda x, seen=seen: seen.append(x.eval_metric.get_name_value()),
            num_epoch=2,
        )
        found += [seen, by_name(*module.get_params()), module.score(samples(), "ce")]
    return found


@program
def training_goes_on_from_a_checkpoint():
    options = {"optimizer_params": {"momentum": 0.9, "learning_rate": 0.5}, "num_epoch": 2}
    with tempfile.TemporaryDirectory() as folder:
        module = mx.mod.Module(classifier(), **FIXED)
        save = mx.callback.module_checkpoint(module, f"{folder}/m", save_optimizer_states=True)
        module.fit(samples(), initializer=ByName(), epoch_end_callback=save, **options)
        other = mx.mod.Module.load(f"{folder}/m", 1, True, **FIXED)
        other.fit(samples(), begin_epoch=1, **options)
        model = mx.model.FeedForward.load(f"{folder}/m", 2)
    return (
        by_name(*other.get_params()),
        other.predict(samples()),
        model.predict(wave(3, 5)).tolist(),
    )


@program
def callbacks_log():
    stream = io.StringIO()
    logging.basicConfig(stream=stream, level=logging.INFO, format="%(message)s")
    callbacks = [mx.callback.log_train_metric(1), mx.callback.Speedometer(8, 1)]
    module = mx.mod.Module(classifier())
    module.fit(
        samples(), samples(), batch_end_callback=callbacks, initializer=ByName(), num_epoch=1
    )
    logging.getLogger().setLevel(logging.ERROR)
    lines = [line.split("\t") for line in stream.getvalue().splitlines() if "Time" not in line]
    return [[part for part in line if "Speed" not in part] for line in lines]


@program
def a_chain_of_modules():
    body = mx.mod.Module(
        sym.FullyConnected(sym.var("data"), num_hidden=3, name="fc"), label_names=[]
    )
    loss = mx.mod.PythonLossModule(grad_func=lambda y, label: y - label.one_hot(3))
    chain = mx.mod.SequentialModule().add(body).add(loss, take_labels=True, auto_wiring=True)
    chain.fit(samples(), initializer=ByName(), num_epoch=1)
    return by_name(*chain.get_params())


@program
def bucketing():
    random.seed(0), onp.random.seed(0)
    words = [[(3 * n + i) % 7 for i in range(1 + n % 3)] for n in range(9)]
    sentences, vocab = mx.rnn.encode_sentences(words, invalid_label=0)
    cell = mx.rnn.SequentialRNNCell()
    cell.add(mx.rnn.LSTMCell(3)), cell.add(mx.rnn.ResidualCell(mx.rnn.GRUCell(3)))

    def generate(length):
        x = sym.Embedding(sym.var("data"), input_dim=len(vocab), output_dim=2)
        x = cell.unroll(length, x, merge_outputs=True)[0].reshape((-1, 3))
        label = sym.var("softmax_label").reshape(-1)
        y = sym.SoftmaxOutput(sym.FullyConnected(x, num_hidden=len(vocab)), label, name="softmax")
        return y, ["data"], ["softmax_label"]

    with contextlib.redirect_stdout(io.StringIO()):
        batches = mx.rnn.BucketSentenceIter(sentences, 3, [2, 3], invalid_label=0)
    module, metric = mx.mod.BucketingModule(generate, 3), mx.metric.Perplexity(0)
    options = {"optimizer_params": {"learning_rate": 1}, "initializer": ByName()}
    module.fit(batches, eval_metric=metric, num_epoch=1, **options)
    return metric.get(), by_name(*module.get_params())


@program
def fused_cells_unfuse():
    cell = mx.rnn.FusedRNNCell(2, 1, "lstm", bidirectional=True, forget_bias=2)
    fused, stack = (
        cell.unroll(2, sym.var("data"), layout="TNC", merge_outputs=True)[0],
        cell.unfuse(),
    )
    module = mx.mod.Module(fused, label_names=None)
    module.bind([("data", (2, 1, 3))], for_training=False)
    module.init_params(ByName())
    weights = stack.pack_weights(cell.unpack_weights(module.get_params()[0]))
    unfused = stack.unroll(2, sym.var("data"), layout="TNC", merge_outputs=True)[0]
    return module.predict(wave(2, 1, 3)), unfused.eval(data=wave(2, 1, 3), **weights)


@program
def gluon_cells_and_losses_take_symbols():
    cells = gluon.rnn.GRUCell(2, prefix="l_"), gluon.rnn.LSTMCell(2, prefix="r_")
    options = {"merge_outputs": True, "valid_length": sym.BlockGrad(sym.var("length"))}
    y = gluon.rnn.BidirectionalCell(*cells).unroll(2, sym.var("data"), **options)[0]
    label = sym.BlockGrad(sym.var("label"))
    loss = gluon.loss.SoftmaxCELoss()(y, label) + gluon.loss.HuberLoss()(y, y * y)
    inputs = {
        "data": wave(2, 2, 3),
        "length": nd.array([1, 2]),
        "label": nd.array([[0, 3], [1, 2]]),
    }
    layer = gluon.rnn.GRU(2, input_size=3, prefix="g_")(sym.var("data"))
    return run(loss, **inputs), run(layer, data=wave(2, 1, 3))


@program
def control_flow():
    x, state = sym.var("x"), sym.var("state")

    def step(row, last):
        new = sym.tanh(sym.FullyConnected(row, num_hidden=2, name="fc") + last * outside)
        return new, new

    outside = state + 1
    rows, last = sym.contrib.foreach(step, x, state)
    seen, ends = sym.contrib.while_loop(
        lambda i, y: i < 2, lambda i, y: (y + 0, [i + 1, y * outside]), [sym.var("i"), state], 2
    )
    chosen = sym.contrib.cond(state.sum() > 0, lambda: state * 2, lambda: outside - state)
    inputs = {"x": wave(3, 1, 4), "state": wave(1, 2), "i": nd.zeros(1)}
    graphs = [sym.load_json(sym.Group(x).tojson()) for x in ([rows, last], [seen, *ends], [chosen])]
    found = [run(y, **{n: x for n, x in inputs.items() if n in y.list_inputs()}) for y in graphs]
    return found[:2], found[2][0]  # MXNet leaves a part of a branch's gradient unwritten


@mx.operator.register("counted")
class Counted(mx.operator.CustomOpProp):
    def __init__(self, factors):
        super().__init__()
        self.factor = float(factors.strip("[]"))

    def list_arguments(self):
        return ["data", "shift"]

    def list_auxiliary_states(self):
        return ["calls"]

    def infer_shape(self, shapes):
        return [shapes[0], shapes[0]], [shapes[0]], [[1]]

    def create_operator(prop, *_):
        class Operator(mx.operator.CustomOp):
            def forward(self, is_train, req, in_data, out_data, aux):
                self.assign(out_data[0], req[0], prop.factor * in_data[0] + in_data[1])
                aux[0][:] += 1

            def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
                self.assign(in_grad[0], req[0], out_grad[0] * aux[0])
                self.assign(in_grad[1], req[1], -out_grad[0])

        return Operator()


@program
def custom_operator_in_a_file():
    y = sym.Custom(sym.var("x").sin(), factors=[2.5], op_type="counted", name="c")
    y = sym.load_json(y.tojson())
    return y.list_outputs(), y.list_auxiliary_states(), run(y * 2, x=wave(2))


@program
def partial_shapes():
    a, weight = sym.var("a", shape=(0, 6, 0, 0)), sym.var("w").astype("float32")
    y = sym.Convolution(a, weight, kernel=(3, 3), pad=(1, 1), num_filter=4, no_bias=True)
    both = sym.concat(y.split(2)[0] + sym.var("b"), sym.zeros((0, 1, 5, 7)))
    return y.infer_shape_partial(), both.infer_shape(b=(3, 2, 5, 7))


@program
def outputs_are_written_in_place():
    executor = (sym.var("x") * 2).simple_bind(mx.cpu(), x=(2,))
    kept = executor.outputs[0]
    executor.forward(x=wave(2))
    longer = executor.reshape(allow_up_sizing=True, x=(3,))
    return kept, longer.forward(x=wave(3))


@program
def key_value_store():
    store, out = mx.kv.create(), nd.zeros(2)
    store.init(["a", "b"], [wave(2), wave(2)])
    store.push("a", [wave(2), nd.ones(2)])
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.5, momentum=0.5))
    for _ in range(2):
        store.push("a", nd.ones(2))
    store.pull("a", out)
    return out


@program
def iterators():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "x").write_text("1,2\n3,4\n5,6\n")
        lines = mx.io.CSVIter(data_csv=f"{folder}/x", data_shape=(2,), batch_size=2)
        found = [(x.data[0].copy(), x.pad) for x in mx.io.ResizeIter(lines, 4)]
    both = mx.io.PrefetchingIter([samples(), samples()], [{"data": "a"}, {"data": "b"}])
    loader = gluon.data.DataLoader(gluon.data.ArrayDataset(wave(3, 2), nd.arange(3)), 2)
    found += [(x.data[0][0], x.pad) for x in mx.contrib.io.DataLoaderIter(loader)]
    return found, [(x.data[1][0], x.pad) for x in both], [x.name for x in both.provide_data]


@program
def reshapes_share_memory():
    x, y = (
        nd.zeros((2, 2)),
        nd.Convolution(wave(1, 1, 2, 2), wave(2, 1, 1, 1), wave(2), (1, 1), num_filter=2),
    )
    x.reshape(-1)[1:] = 7
    x.expand_dims(0, inplace=True)[0, 0] += 1
    x.flatten()[:] = 0
    y.reshape(2, 4)[0] = 1
    z = nd.Convolution(wave(1, 8, 32, 32), wave(16, 8, 3, 3), wave(16), (3, 3), num_filter=16)
    z[0].reshape(-1)[2:] = 0
    total = nd.zeros(4).reshape(2, 2)
    x.attach_grad()
    with autograd.record():
        total = total + x.reshape(4).reshape(2, 2) * x
    total.backward()
    return x, y, z.sum(), x.grad, x.dtype is onp.float32, isinstance(x, mx.np.ndarray)


@program
def sparse_gradients_update_their_rows_only():
    found = []
    for name in ("sgd", "adam"):
        net = gluon.nn.Embedding(3, 2, sparse_grad=True, prefix="e_")
        net.initialize(ByName())
        trainer = gluon.Trainer(net.collect_params(), name, {"wd": 0.5, "learning_rate": 0.1})
        for rows in ([0], [1, 1]):
            with autograd.record():
                loss = net(nd.array(rows)) ** 2
            loss.backward()
            trainer.step(1)
        found += [net.weight.data(), net.weight.grad().stype]
    return found


@program
def sparse_batches_and_half_precision_states():
    matrix = nd.array([[1, 0], [2, 3], [0, 0], [0, 4]]).tostype("csr")
    parts = gluon.utils.split_and_load(matrix, TWO)
    update = mx.optimizer.get_updater(mx.optimizer.SGD(0.5, multi_precision=True))
    weight = nd.ones(2, dtype="float16")
    for _ in range(2):
        update(0, nd.ones_like(weight), weight)
        update.set_states(update.get_states())
    counts = [nd.contrib.getnnz(x) for x in parts]
    return [x.stype for x in parts], counts, [x.asnumpy().tolist() for x in update.states[0]]


@program
def schedules_and_list_labels():
    kinds, options, rates = mx.lr_scheduler, {"base_lr": 0.3, "warmup_steps": 2}, []
    for schedule in (kinds.FactorScheduler(2, 0.5, **options), kinds.CosineScheduler(6, **options)):
        with contextlib.redirect_stdout(io.StringIO()):
            mx.optimizer.SGD(learning_rate=0.1, lr_scheduler=schedule)
        rates += [[float(schedule(n)) for n in range(6)], schedule.base_lr]
    batch = next(iter(gluon.data.DataLoader([(0.5, [1, 2]), (1.5, [3, 4])], 2)))
    return rates, batch, nd.arange(0.5, 9, 2.5, dtype="int32")


if __name__ == "__main__":
    report(PROGRAMS)
