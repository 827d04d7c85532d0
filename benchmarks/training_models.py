"""The networks and the training step that the training benchmarks share."""

import minigluon as mx
from minigluon import autograd, gluon, nn, np, npx

CLASSES = 10
SHAPES = {
    "mlp": (64, 784),
    "cnn": (64, 1, 28, 28),
    "resnet18": (32, 3, 64, 64),
    "resnet50": (64, 3, 224, 224),
    "lstm": (32, 35, 200),
    "scan": (16, 100, 64),
}


def mlp():
    net = nn.HybridSequential()
    net.add(nn.Dense(256, activation="relu"), nn.Dense(128, activation="relu"), nn.Dense(CLASSES))
    return net


def cnn():
    net = nn.HybridSequential()
    for channels in (32, 64):
        net.add(nn.Conv2D(channels, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"))
        net.add(nn.MaxPool2D(2))
    net.add(nn.Dense(128, activation="relu"), nn.Dense(CLASSES))
    return net


def resnet18():
    return gluon.model_zoo.vision.resnet18_v1(classes=CLASSES)


def resnet50():
    return gluon.model_zoo.vision.resnet50_v1(classes=CLASSES)


class Scan(nn.HybridBlock):
    """A cell with one gate, written with `foreach`."""

    def __init__(self):
        super().__init__()
        self.gate, self.candidate = (nn.Dense(64, in_units=128) for _ in range(2))
        self.output = nn.Dense(CLASSES)

    def forward(self, x):
        def step(row, state):
            joined = np.concatenate([row, state], axis=1)
            kept = npx.sigmoid(self.gate(joined))
            return [], kept * state + (1 - kept) * np.tanh(self.candidate(joined))

        return self.output(npx.foreach(step, x.swapaxes(0, 1), np.zeros_like(x[:, 0]))[1])


scan = Scan


def lstm():
    net = nn.HybridSequential()
    net.add(gluon.rnn.LSTM(200, 2, layout="NTC"), nn.HybridLambda(lambda x: x[:, -1]))
    net.add(nn.Dense(CLASSES))
    return net


def training_step(net, learning_rate, momentum, kvstore="local", hybridize=True):
    """A function that takes one step of SGD on a batch, and returns each sample's loss."""
    loss, store = gluon.loss.SoftmaxCrossEntropyLoss(), mx.kv.create(kvstore)
    net.hybridize(hybridize)
    loss.hybridize(hybridize)
    options = {"learning_rate": learning_rate, "momentum": momentum}
    trainer = gluon.Trainer(net.collect_params(), "sgd", options, kvstore=store)

    def step(x, y):
        with autograd.record():
            losses = loss(net(x), y)
        losses.backward()
        trainer.step(len(x) * store.size)
        return losses

    return step
