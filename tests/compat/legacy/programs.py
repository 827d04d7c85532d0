"""Small programs for MXNet 1.9. Run as a script, this prints what each returns, as JSON.

Under MXNet 1.9.1, `python programs.py --write > expected.json` makes that file and `files/`.
"""

import json
import pickle
import sys
import tempfile
import zlib
from pathlib import Path

import mxnet as mx
import numpy as onp
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn, rnn
from mxnet.gluon.contrib.nn import Concurrent, HybridConcurrent, Identity, SyncBatchNorm
from mxnet.gluon.loss import Loss, _apply_weighting, _reshape_like

PROGRAMS = {}
FILES = Path(__file__).with_name("files")


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def in_both_modes(function):
    """MXNet gives only the eager result, from which its hybridized one sometimes strays."""
    PROGRAMS[function.__name__] = lambda: function(False)
    if "--write" not in sys.argv:
        PROGRAMS[f"{function.__name__} hybridized"] = lambda: function(True)


def wave(*shape, phase=0):
    return nd.array(onp.sin(1.7 * onp.arange(onp.prod(shape)) + phase).reshape(shape))


@mx.init.register
class ByName(mx.init.Initializer):
    """Values that depend on the parameter's whole name, so that they check it too."""

    def _init_weight(self, name, array):
        array[:] = 0.5 * wave(*array.shape, phase=zlib.crc32(name.encode()) % 100).asnumpy()


def ready(net, hybridize=False):
    net.initialize(ByName())
    net.hybridize(hybridize)
    return net


def shapes(net):
    return {name: param.shape for name, param in net.collect_params().items()}


def trained(net, *inputs):
    """The outputs before and after two steps."""
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.9})
    before = net(*inputs)
    for _ in range(2):
        with autograd.record():
            loss = (net(*inputs) ** 2).sum()
        loss.backward()
        trainer.step(4)
    return before, net(*inputs)


class Stem(gluon.HybridBlock):
    """Its own parameters, whose shapes come from the operators."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        with self.name_scope():
            late = {"allow_deferred_init": True}
            self.kernel = self.params.get("kernel", shape=(3, 0, 2, 2), **late)
            self.matrix = self.params.get("matrix", **late)
            self.offset = self.params.get("offset", shape=(0,), **late)
            self.scale = self.params.get_constant("scale", [[1, 2]])
            self.norm = nn.BatchNorm()

    def hybrid_forward(self, F, x, kernel, matrix, offset, scale):
        x = self.norm(F.Convolution(x, kernel, kernel=(2, 2), num_filter=3, no_bias=True))
        x = (x * (x > 0)).reshape((0, -3, 0))
        return F.broadcast_mul(F.FullyConnected(x, matrix, offset, num_hidden=2), scale).tanh()


@in_both_modes
def hybrid_forward(hybridize):
    net = ready(Stem(prefix="stem_"), hybridize)
    return shapes(net), trained(net, wave(4, 2, 3, 3)), shapes(net), net.norm.running_mean.data()


def model(prefix="net_"):
    net = nn.HybridSequential(prefix=prefix)
    with net.name_scope():
        side = HybridConcurrent(axis=1, prefix="side_")
        with side.name_scope():
            side.add(Identity(), nn.Conv2D(2, 1, activation="tanh"))
        plain = nn.HybridSequential(prefix="")
        with plain.name_scope():
            plain.add(nn.BatchNorm(), nn.PReLU(), nn.MaxPool2D(2, 1))
        net.add(nn.Conv2D(2, 2), side, plain, nn.HybridLambda(lambda F, x: F.relu(x) + x))
        net.add(nn.Flatten(), nn.Dense(2))
    return net


@in_both_modes
def layers(hybridize):
    net = ready(model(), hybridize)
    x = wave(4, 1, 4, 4)
    return trained(net, x), shapes(net), net[:2](x).shape, list(net.collect_params(".*bias"))


@program
def default_names():
    with mx.name.NameManager():
        cell = rnn.GRUCell(2)
        blocks = [
            *(nn.Dense(1), nn.Dense(1), nn.Conv1D(1, 1), nn.Conv2DTranspose(1, 1), Stem()),
            *(nn.AvgPool1D(), nn.Activation("tanh"), SyncBatchNorm(), nn.Embedding(2, 2), cell),
            *(rnn.ZoneoutCell(cell), rnn.LSTM(2), gluon.loss.L1Loss(), nn.Sequential("mine_")),
        ]
    return [(block.name, list(block.collect_params())) for block in blocks]


@program
def sharing():
    first = ready(model("first_"))
    second = nn.HybridSequential(prefix="second_", params=first.collect_params())
    with second.name_scope():
        second.add(nn.Conv2D(2, 2))
    tied = nn.Dense(2, params=first[5].params, prefix="tied_")
    x = wave(1, 1, 4, 4)
    first(x)
    return second(x), second[0].weight is first[0].weight, tied.prefix, shapes(tied)


@program
def parameter_dict():
    params = gluon.ParameterDict("a_")
    weight = params.get("w", shape=(2, 0))
    params.get("w", shape=(0, 3))
    params.get("b", shape=2, init=mx.init.One())
    params.initialize(ByName(), mx.cpu())
    params.setattr("grad_req", "add")
    with autograd.record():
        loss = nd.dot(weight.data(), wave(3)).sum()
    loss.backward()
    other = gluon.ParameterDict("b_")
    other.get("w", allow_deferred_init=True)
    with tempfile.TemporaryDirectory() as folder:
        params.save(f"{folder}/p", strip_prefix="a_")
        other.load(f"{folder}/p", mx.cpu(), ignore_extra=True, restore_prefix="b_")
        names = list(nd.load(f"{folder}/p"))
    return names, other["b_w"].data(), weight.grad(), params["a_b"].data() > 0, loss.shape


def saved_model():
    net = nn.HybridSequential(prefix="saved_")
    with net.name_scope():
        net.add(rnn.LSTM(2, bidirectional=True), rnn.GRU(2, 2), nn.BatchNorm(), nn.Dense(1))
    return net


@program
def files_of_mxnet():
    x, results = wave(3, 2, 2), []
    if "--write" in sys.argv:
        net = ready(saved_model())
        net(x)
        net.save_parameters(str(FILES / "by_path.params"))
        net.collect_params().save(str(FILES / "by_name.params"), net.prefix)
    for name in ("by_path", "by_name"):
        net = saved_model()
        net.load_parameters(str(FILES / f"{name}.params"))
        results.append(net(x))
    with tempfile.TemporaryDirectory() as folder:
        net.save_parameters(f"{folder}/p")
        return results, sorted(nd.load(f"{folder}/p"))


@program
def export():
    net, x = ready(model(), True), wave(2, 1, 4, 4)
    net(x)
    with tempfile.TemporaryDirectory() as folder:
        net.export(f"{folder}/m")
        files = f"{folder}/m-symbol.json", "data", f"{folder}/m-0000.params"
        imported, names = gluon.SymbolBlock.imports(*files), sorted(nd.load(files[2]))
    return names, imported(wave(3, 1, 4, 4)), sorted(imported.collect_params())


@program
def features_of_a_symbol():
    net, data = model(), mx.sym.var("data")
    inner = net(data).get_internals()
    pooled = inner["net_pool0_fwd_output"]
    head = mx.sym.Convolution(pooled, kernel=(1, 1), num_filter=1, no_bias=True, name="net_head")
    outputs = [
        inner["net_side_conv0_tanh_fwd_output"],
        inner["net_hybridlambda0_relu0_output"],
        head,
    ]
    block = ready(gluon.SymbolBlock(outputs, data, net.collect_params()))
    return (
        inner.list_outputs(),
        block(wave(1, 1, 4, 4)),
        sorted(block._collect_params_with_prefix()),
    )


class Doubled(nn.Dense):
    def hybrid_forward(self, F, x, weight, bias=None):
        return super().hybrid_forward(F, x, 2 * weight, bias)


class Cubic(Loss):
    def __init__(self, **kwargs):
        super().__init__(0.5, 0, **kwargs)

    def hybrid_forward(self, F, pred, label, sample_weight=None):
        loss = F.abs(pred - _reshape_like(F, label, pred)) ** 3
        loss = _apply_weighting(F, loss, self._weight, sample_weight)
        return F.mean(loss, axis=self._batch_axis, exclude=True)


@in_both_modes
def subclasses(hybridize):
    y = ready(Doubled(2, in_units=3, prefix="d_"), hybridize)(wave(2, 3))
    return y, ready(Cubic(), hybridize)(y, wave(4), wave(2, 1)), gluon.loss.L2Loss()(y, y * y) > 0


@program
def losses():
    names = "L1 L2 Huber Hinge SquaredHinge Logistic SigmoidBCE KLDiv PoissonNLL SDML"
    x, y, labels = wave(3, 4), wave(3, 4, phase=1).abs(), nd.array([1, -1, 1])
    found = {name: getattr(gluon.loss, f"{name}Loss")()(x, y) for name in names.split()}
    found["cosine"] = gluon.loss.CosineEmbeddingLoss()(x, y, labels)
    found["triplet"] = gluon.loss.TripletLoss()(x, y, -y)
    found["ctc"] = gluon.loss.CTCLoss()(wave(2, 4, 3), nd.array([[0, 1], [1, -1]]))
    return found, gluon.loss.SoftmaxCELoss()(x, labels + 1)


@program
def hooks_and_initializers():
    class Sizes(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[:] = wave(*array.shape)
            array *= array.abs() > 0.5

    net, seen = nn.HybridSequential(), []
    net.add(nn.Dense(2))
    net.initialize(Sizes())
    net[0].register_forward_pre_hook(lambda block, inputs: seen.append(inputs[0].max()))
    net[0].register_forward_hook(lambda block, inputs, output: seen.append(output > 0))
    return net(wave(1, 3)), seen


@program
def changed_layers():
    norm = nn.GroupNorm(2, gamma_initializer=ByName(), beta_initializer=ByName(), prefix="g_")
    chain, both = nn.Sequential(), Concurrent(axis=0)
    chain.add(nn.Lambda(lambda x: [x, x > 0]), nn.Lambda(lambda pair: nd.add_n(*pair)))
    both.add(nn.Lambda("exp"), nn.HybridLambda("sigmoid"))
    return trained(ready(norm), wave(2, 4, 2)), shapes(norm), chain(wave(3)), both(wave(2)) > 1


class Leaky(rnn.ModifierCell):
    def hybrid_forward(self, F, inputs, states):
        output, new = self.base_cell(inputs, states)
        return output, [F.elemwise_add(a, b) / 2 for a, b in zip(new, states)]  # noqa: B905


class Unrolled(gluon.HybridBlock):
    def __init__(self):
        super().__init__(prefix="unrolled_")
        with self.name_scope():
            self.cells = rnn.HybridSequentialRNNCell()
            self.cells.add(Leaky(rnn.LSTMCell(2)))
            self.cells.add(rnn.ResidualCell(rnn.GRUCell(2)))

    def hybrid_forward(self, F, x):
        first = self.cells.begin_state(batch_size=2, func=F.zeros)
        outputs, states = self.cells.unroll(3, x, first, merge_outputs=True)
        return outputs.reshape((0, -1)).slice_axis(1, 4, 6) + states[1]


@in_both_modes
def recurrent(hybridize):
    cells, layer = ready(Unrolled(), hybridize), ready(rnn.LSTM(2, 2, prefix="l_"), hybridize)
    x = wave(2, 3, 4)
    return trained(cells, x), shapes(cells), trained(layer, x), layer(x, layer.begin_state(3))[1]


@in_both_modes
def numpy_mode(hybridize):
    class Gate(gluon.HybridBlock):
        def __init__(self):
            super().__init__(prefix="gate_")
            self.weight = self.params.get("weight", shape=(2, -1), allow_deferred_init=True)
            self.out = nn.Dense(1, prefix="out_")

        def hybrid_forward(self, F, x, weight):
            y = F.npx.fully_connected(x, weight, no_bias=True, num_hidden=2)
            return self.out(F.np.where(y > 0, y, F.np.tanh(y))).sum()

    mx.npx.set_np()
    try:
        net = ready(Gate(), hybridize)
        batches = gluon.data.DataLoader(gluon.data.ArrayDataset(wave(4, 3).asnumpy()), 4)
        unknown, x = shapes(net), next(iter(batches))
        return unknown, trained(net, x), type(net.weight.data()).__name__, type(x).__name__
    finally:
        mx.npx.reset_np()


@program
def metrics():
    names = ["acc", "f1", "mcc", "pcc", "ce", "nll_loss"]
    on_classes = [*map(mx.metric.create, names), mx.metric.F1(average="micro")]
    on_classes += [mx.metric.Perplexity(0), mx.metric.create(["acc", "f1"])]
    on_values = [*map(mx.metric.create, ["mae", "mse", "rmse", "pearsonr"])]
    on_values.append(mx.metric.create(lambda label, pred: onp.abs(label - pred).max()))
    for size in (5, 8, 11):
        for metric in on_classes + on_values if size == 8 else ():
            metric.reset_local()
        for metric in on_classes:
            metric.update([wave(size, phase=1) > 0], [wave(size, 2).softmax()])
        for metric in on_values:
            metric.update([wave(size, phase=size)], [wave(size)])
    return [(metric.get(), metric.get_global()) for metric in on_classes + on_values]


@mx.optimizer.register
class Halving(mx.optimizer.Optimizer):
    def create_state(self, index, weight):
        return nd.zeros(weight.shape)

    def update(self, index, weight, grad, state):
        self._update_count(index)
        state[:] = state / 2 + (grad > 0)
        weight -= self._get_lr(index) * state


@program
def optimizers():
    found, decaying = {}, {"wd": 1.5, "clip_gradient": 0.3, "learning_rate": 0.2}
    names = "sgd nag adam adamax nadam adagrad adadelta rmsprop ftml ftrl signum lamb lars"
    for name, options in [
        *((name, options) for name in names.split() for options in ({}, decaying)),
        ("dcasgd", {}),
        ("halving", {}),
        ("adagrad", {"eps": 0.1}),
        ("nag", {"momentum": 0.5}),
        ("rmsprop", {"gamma1": 0.5, "epsilon": 0.1}),
        ("rmsprop", {"gamma1": 0.5, "gamma2": 0.3, "centered": True}),
    ]:
        net = ready(nn.Dense(1, use_bias=False, prefix="o_"))
        trainer = gluon.Trainer(net.collect_params(), name, options)
        for _ in range(3):
            with autograd.record():
                loss = (net(wave(3, 2)) - 1) ** 2
            loss.backward()
            trainer.step(3)
        found[f"{name} {options}"] = net.weight.data()
    weight, sgd = wave(2), mx.optimizer.SGD(0.5)
    sgd.update(0, weight, wave(2, phase=1), sgd.create_state(0, weight))
    return found, weight


@mx.operator.register("scaled")
class ScaledProp(mx.operator.CustomOpProp):
    def __init__(self, factor):
        super().__init__()
        self.factor = float(factor)

    def create_operator(self, ctx, shapes, dtypes):
        factor = self.factor

        class Scaled(mx.operator.CustomOp):
            def forward(self, is_train, req, in_data, out_data, aux):
                self.assign(out_data[0], req[0], nd.array(in_data[0].asnumpy() * factor))

            def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
                self.assign(in_grad[0], req[0], out_grad[0] * (in_data[0] > 0))

        return Scaled()


@program
def custom_operator():
    x = wave(4)
    x.attach_grad()
    with autograd.record():
        y = nd.Custom(x, factor=3, op_type="scaled") * x
    y.backward()
    return y, x.grad


@program
def data():
    dataset = gluon.data.ArrayDataset(wave(4, 2).asnumpy(), nd.arange(4))
    x, y = next(iter(gluon.data.DataLoader(dataset, 4)))
    parts = gluon.utils.split_and_load(x.asnumpy(), [mx.cpu(0), mx.cpu(1)])
    return x.reshape((0, -1, 1)).shape, y > 1, y[1].shape, [part.max() for part in parts]


@program
def zoo():
    found = {}
    for name in ("resnet18_v2", "mobilenetv2_0.25", "densenet121", "inceptionv3"):
        net = gluon.model_zoo.vision.get_model(name, prefix="z_")
        pairs = [(path, x.name) for path, x in net._collect_params_with_prefix().items()]
        found[name] = pairs[len(pairs) // 2], str(zlib.crc32(repr(pairs).encode()))
    net = ready(gluon.model_zoo.vision.squeezenet1_1(prefix="z_"))
    net.features.collect_params().setattr("grad_req", "null")
    trainable = [name for name, x in net.collect_params().items() if x.grad_req != "null"]
    return found, trainable, net.features[:4](wave(1, 3, 7, 7))[:, 60:68]


@program
def pickling():
    net = ready(nn.Dense(2, "relu", prefix="p_"))
    net(wave(1, 3))
    copy = pickle.loads(pickle.dumps(net))
    return copy(wave(2, 3)), shapes(copy), isinstance(copy, nn.Dense)


@program
def gradient_of_one_variable():
    x = wave(2, 3)
    x.attach_grad()
    with autograd.record():
        sine, kink = nd.sin(x), nd.relu(x)
        slopes = [autograd.grad(y, x, create_graph=True)[0] for y in (sine, kink)]
    return slopes, [autograd.grad(slope, x)[0] for slope in slopes]


@program
def unfused_layers():
    found = []
    for layer in (rnn.LSTM(2, 2, bidirectional=True, prefix="a_"), rnn.RNN(2, 2, prefix="b_")):
        x, cells = wave(3, 2, 4), ready(layer)._unfuse()
        found += [layer(x), cells.unroll(3, x, layout="TNC", merge_outputs=True)[0]]
    return found


@program
def private_and_rare_operators():
    x, ranges = wave(1, 1, 7), {"begin": (0, 0, 1), "end": (1, 1, 3)}
    return (
        nd.Pooling(
            x.astype("float64"), kernel=3, stride=2, pad=(0, 0, 0), pooling_convention="same"
        ),
        nd._internal._crop_assign_scalar(x, scalar=5, **ranges),
        nd._internal._identity_with_attr_like_rhs(x, x * 2),
        nd.ctc_loss(wave(4, 1, 3), nd.array([[1.2, 2.0, 0.4]])),
    )


@program
def group_adagrad():
    optimizer, weight = mx.optimizer.contrib.GroupAdaGrad(eps=0.1), wave(3, 2)
    optimizer.update(0, weight, wave(3, 2, phase=1), optimizer.create_state(0, weight))
    return weight


@program
def hints_and_shapes_of_symbols():
    data = mx.sym.var("data")
    dense = mx.sym.FullyConnected(data, num_hidden=2, name="fc", lr_mult=3)
    reshaped = mx.sym.elemwise_add(data.reshape((-3, -1)), mx.sym.ones((6, 4)))
    picked = mx.sym.pick(data, mx.sym.var("index"), axis=1)
    return (
        [dense.list_attr()[name] for name in ("lr_mult", "__lr_mult__")],
        sorted(mx.optimizer.SGD(sym=dense).lr_mult.items()),
        reshaped.infer_shape(data=(2, 0, 4))[0],
        picked.infer_shape_partial(data=(0, 3, 2), index=(0, 2))[1],
    )


@program
def a_reshaped_executor_shares_memory():
    large = (mx.sym.var("x") * 2).simple_bind(mx.cpu(), x=(3, 2), grad_req="null")
    large.arg_dict["x"][:] = wave(3, 2)
    small = large.reshape(x=(2, 2))
    return small.forward()[0], large.outputs[0][:2]


def as_json(value):
    """Arrays with their kind and shape, and numbers to six digits."""
    if hasattr(value, "asnumpy"):
        return [type(value).__name__, list(value.shape), as_json(value.asnumpy().ravel().tolist())]
    if isinstance(value, dict):
        return [[key, as_json(item)] for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return [as_json(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, (float, onp.floating)) else value


def report(programs):
    rows = (f'"{name}": {json.dumps(as_json(run()))}' for name, run in programs.items())
    sys.stdout.write("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    report(PROGRAMS)
