"""The update operators whose rules 2.0 has changed.

In 1.x the weight decay is clipped along with the gradient, and epsilon stands under the root.
"""

from __future__ import annotations

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.nd import update_rules as rules
from minigluon.nd.update_rules import Updated, clipped, mix
from minigluon.nd.updates import operator_of

__all__ = ["adam_update", "ftml_update", "rmsprop_update", "rmspropalex_update"]

# fmt: off

def adam(
    weight: ndarray, grad: ndarray, mean: ndarray, var: ndarray,
    lr: float, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8, wd: float = 0,
    rescale_grad: float = 1, clip_gradient: float = -1,
) -> Updated:
    """w - lr × mean / (√var + epsilon), with the moving means of g and g² and no correction."""
    g = rescale_grad * grad + wd * weight
    return rules.adam(weight, g, mean, var, lr, beta1, beta2, epsilon, 0, 1, clip_gradient)


def ftml(
    weight: ndarray, grad: ndarray, d: ndarray, v: ndarray, z: ndarray,
    lr: float, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, t: int = 1,
    wd: float = 0, rescale_grad: float = 1, clip_grad: float = -1,
) -> Updated:
    """Follow the moving leader, at step `t`."""
    g = rescale_grad * grad + wd * weight
    return rules.ftml(weight, g, d, v, z, lr, beta1, beta2, epsilon, t, 0, 1, clip_grad)


def rmsprop(
    weight: ndarray, grad: ndarray, n: ndarray,
    lr: float, gamma1: float = 0.95, epsilon: float = 1e-8, wd: float = 0, rescale_grad: float = 1,
    clip_gradient: float = -1, clip_weights: float = -1,
) -> Updated:
    """w - lr × g / √(n + epsilon), where `n` is the moving mean of g²."""
    g = clipped(rescale_grad * grad + wd * weight, clip_gradient)
    n = mix(n, g * g, gamma1)
    return clipped(weight - lr * g / np.sqrt(n + epsilon), clip_weights), n


def rmspropalex(
    weight: ndarray, grad: ndarray, n: ndarray, g: ndarray, delta: ndarray,
    lr: float, gamma1: float = 0.95, gamma2: float = 0.9, epsilon: float = 1e-8, wd: float = 0,
    rescale_grad: float = 1, clip_gradient: float = -1, clip_weights: float = -1,
) -> Updated:
    """Centred RMSProp with momentum. `n` and `g` are the gradient's moving mean square and mean."""
    grad = rescale_grad * grad + wd * weight
    weight, g, n, delta = rules.rmspropalex(
        weight, grad, g, n, delta, lr, gamma1, gamma2, epsilon, 0, 1, clip_gradient, clip_weights
    )
    return weight, n, g, delta


def adagrad(
    weight: ndarray, grad: ndarray, history: ndarray,
    lr: float, epsilon: float = 1e-7, wd: float = 0, rescale_grad: float = 1,
    clip_gradient: float = -1,
) -> Updated:
    """w - lr × (g / √(history + epsilon) + wd × w), where `history` sums g², without the decay."""
    g = clipped(rescale_grad * grad, clip_gradient)
    history = history + g * g
    return weight - lr * (g / np.sqrt(history + epsilon) + wd * weight), history


def group_adagrad(
    weight: ndarray, grad: ndarray, history: ndarray,
    lr: float, rescale_grad: float = 1, clip_gradient: float = -1, epsilon: float = 1e-5,
) -> Updated:
    """AdaGrad in which `history` has one number for each row, which sums the row's mean g²."""
    g = clipped(rescale_grad * grad, clip_gradient)
    sums = history.reshape(-1, 1) + (g * g).mean(1, keepdims=True)
    return weight - lr * g / np.sqrt(sums + epsilon), sums.reshape(history.shape)

# fmt: on


adam_update, ftml_update = operator_of(adam), operator_of(ftml)
rmsprop_update, rmspropalex_update = operator_of(rmsprop), operator_of(rmspropalex)
adagrad_update, group_adagrad_update = operator_of(adagrad), operator_of(group_adagrad)
