"""The networks and the training step that the training benchmarks share."""

import minigluon as mx
from minigluon import autograd, gluon, nn

CLASSES = 10
SHAPES = {"cnn": (64, 1, 28, 28), "lstm": (32, 35, 200)}


def cnn():
    net = nn.HybridSequential()
    for channels in (32, 64):
        net.add(nn.Conv2D(channels, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"))
        net.add(nn.MaxPool2D(2))
    net.add(nn.Dense(128, activation="relu"), nn.Dense(CLASSES))
    return net


def lstm():
    net = nn.HybridSequential()
    net.add(gluon.rnn.LSTM(200, 2, layout="NTC"), nn.HybridLambda(lambda x: x[:, -1]))
    net.add(nn.Dense(CLASSES))
    return net


def training_step(net, learning_rate, momentum, kvstore="local"):
    """A function that takes one step of SGD on a batch, and returns each sample's loss."""
    loss, store = gluon.loss.SoftmaxCrossEntropyLoss(), mx.kv.create(kvstore)
    net.hybridize()
    loss.hybridize()
    options = {"learning_rate": learning_rate, "momentum": momentum}
    trainer = gluon.Trainer(net.collect_params(), "sgd", options, kvstore=store)

    def step(x, y):
        with autograd.record():
            losses = loss(net(x), y)
        losses.backward()
        trainer.step(len(x) * store.size)
        return losses

    return step
