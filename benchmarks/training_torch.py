"""PyTorch's twins of the networks in training_models.py, on weights with Gluon's names.

Run as `MODEL TASK.npz`, it prints the loss of each step.
"""

import sys

import numpy as onp
import torch
from torch.nn import functional


def dense(x, weights, name):
    return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])


def normalized_convolution(x, weights, path, number, stride=1):
    weight, bias = weights[f"{path}{number}.weight"], weights.get(f"{path}{number}.bias")
    x = functional.conv2d(x, weight, bias, stride, padding=weight.shape[2] // 2)
    roles = ("running_mean", "running_var", "gamma", "beta")
    vectors = (weights[f"{path}{number + 1}.{role}"] for role in roles)
    return functional.batch_norm(x, *vectors, training=torch.is_grad_enabled())


def mlp(x, weights):
    return dense(dense(dense(x, weights, 0).relu(), weights, 1).relu(), weights, 2)


def cnn(x, weights):
    for number in (0, 4):
        x = functional.max_pool2d(normalized_convolution(x, weights, "", number).relu(), 2)
    return dense(dense(x.flatten(1), weights, 8).relu(), weights, 9)


def resnet(x, weights):
    x = functional.max_pool2d(normalized_convolution(x, weights, "features.", 0, 2).relu(), 3, 2, 1)
    for path in (f"features.{stage}.{unit}." for stage in range(4, 8) for unit in range(6)):
        if f"{path}body.0.weight" not in weights:
            continue
        stride = 1 + (path.endswith(".0.") and not path.startswith("features.4"))
        y = normalized_convolution(x, weights, f"{path}body.", 0, stride)
        for number in (3, 6):
            if f"{path}body.{number}.weight" in weights:
                y = normalized_convolution(y.relu_(), weights, f"{path}body.", number)
        if f"{path}downsample.0.weight" in weights:
            x = normalized_convolution(x, weights, f"{path}downsample.", 0, stride)
        x = y.add_(x).relu_()
    return dense(x.mean((2, 3)), weights, "output")


resnet18 = resnet50 = resnet


def lstm(x, weights):
    zeros = torch.zeros(2, len(x), weights["2.weight"].shape[1])
    parts = [weights[f"{kind}.{layer}.{n}"] for layer in "01" for kind in "wb" for n in "01"]
    outputs = torch.lstm(x, (zeros, zeros), parts, True, 2, 0.0, True, False, True)[0]
    return dense(outputs[:, -1], weights, 2)


def scan(x, weights):
    state = torch.zeros_like(x[:, 0])
    for row in x.unbind(1):
        joined = torch.cat([row, state], 1)
        kept = dense(joined, weights, "gate").sigmoid()
        state = kept * state + (1 - kept) * dense(joined, weights, "candidate").tanh()
    return dense(state, weights, "output")


def tensor(array):
    x = torch.from_numpy(array)
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


def training_step(model, task):
    """A function that takes one step of SGD on a batch of NumPy arrays, and returns the loss."""
    arrays = {name: task[name] for name in task if "." in name}
    if (packed := arrays.pop("0.rnn_param", None)) is not None:
        # Gluon has all matrices, then all biases, in one vector; the gates are in PyTorch's order.
        units = arrays["2.weight"].shape[1]
        matrices, biases = onp.split(packed, [16 * units**2])
        for kind, group in (("w", matrices.reshape(4, -1, units)), ("b", biases.reshape(4, -1))):
            arrays |= {f"{kind}.{n // 2}.{n % 2}": part for n, part in enumerate(group)}
    weights = {name: tensor(x).requires_grad_("running" not in name) for name, x in arrays.items()}
    trained = [x for x in weights.values() if x.requires_grad]
    settings = task["learning_rate"].item(), task["momentum"].item()
    optimizer = torch.optim.SGD(trained, *settings, fused=True)

    def step(x, y):
        optimizer.zero_grad()
        loss = functional.cross_entropy(globals()[model](tensor(x), weights), tensor(y))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


if __name__ == "__main__":
    task = onp.load(sys.argv[2])
    print(*map(training_step(sys.argv[1], task), task["batches"], task["labels"]))
