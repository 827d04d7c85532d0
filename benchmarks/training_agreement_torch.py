"""PyTorch's half of training_agreement.py: `MODEL TASK.npz`. Prints the loss of each step."""

import sys

import numpy as onp
import torch
from torch.nn import functional


def cnn(x, weights):
    for conv in (0, 4):
        x = functional.conv2d(x, weights[f"{conv}.weight"], weights[f"{conv}.bias"], padding=1)
        gamma, beta = weights[f"{conv + 1}.gamma"], weights[f"{conv + 1}.beta"]
        x = functional.batch_norm(x, None, None, gamma, beta, training=True)
        x = functional.max_pool2d(x.relu(), 2)
    x = functional.linear(x.flatten(1), weights["8.weight"], weights["8.bias"]).relu()
    return functional.linear(x, weights["9.weight"], weights["9.bias"])


def lstm(x, weights):
    layers = torch.nn.LSTM(x.shape[-1], weights["2.weight"].shape[1], 2, batch_first=True)
    # Gluon packs all matrices, then all biases, in one vector; the gates are in PyTorch's order.
    packed = sorted(layers.named_parameters(), key=lambda item: item[0].startswith("bias"))
    pieces = weights["0.rnn_param"].split([param.numel() for _, param in packed])
    own = {name: piece.view_as(param) for (name, param), piece in zip(packed, pieces, strict=True)}
    outputs, _ = torch.func.functional_call(layers, own, x, strict=True)
    return functional.linear(outputs[:, -1], weights["2.weight"], weights["2.bias"])


def main(model, path):
    task = {name: torch.from_numpy(array) for name, array in onp.load(path).items()}
    weights = {name: array.requires_grad_() for name, array in task.items() if "." in name}
    optimizer = torch.optim.SGD(
        weights.values(), task["learning_rate"].item(), task["momentum"].item()
    )
    for x, y in zip(task["batches"], task["labels"], strict=True):
        optimizer.zero_grad()
        loss = functional.cross_entropy({"cnn": cnn, "lstm": lstm}[model](x, weights), y)
        loss.backward()
        optimizer.step()
        print(loss.item())


if __name__ == "__main__":
    main(*sys.argv[1:])
