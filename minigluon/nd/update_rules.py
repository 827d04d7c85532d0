"""The rules behind the update operators, such as `nd.sgd_update`.

Each takes a weight, its gradient and its states, and returns the new weight and the new states. In
the formulas, g is clip(rescale_grad × grad) + wd × w. A negative bound clips nothing.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from minigluon import np
from minigluon.core.array import ndarray

Updated: TypeAlias = tuple[ndarray, ...]


def clipped(x: ndarray, bound: float) -> ndarray:
    return x if bound < 0 else x.clip(-bound, bound)


def mix(old: ndarray, new: ndarray, kept: float) -> ndarray:
    return kept * old + (1 - kept) * new


def _norm(x: ndarray) -> ndarray:
    return np.sqrt((x * x).sum())


# fmt: off

def sgd(
    weight: ndarray, grad: ndarray,
    lr: float, wd: float = 0, rescale_grad: float = 1, clip_gradient: float = -1,
) -> Updated:
    """w - lr × g"""
    return (weight - lr * (clipped(rescale_grad * grad, clip_gradient) + wd * weight),)


def sgd_mom(
    weight: ndarray, grad: ndarray, mom: ndarray,
    lr: float, momentum: float = 0, wd: float = 0, rescale_grad: float = 1,
    clip_gradient: float = -1,
) -> Updated:
    """mom ← momentum × mom - lr × g, and then w + mom."""
    mom = momentum * mom - lr * (clipped(rescale_grad * grad, clip_gradient) + wd * weight)
    return weight + mom, mom


def nag_mom(
    weight: ndarray, grad: ndarray, mom: ndarray,
    lr: float, momentum: float = 0, wd: float = 0, rescale_grad: float = 1,
    clip_gradient: float = -1,
) -> Updated:
    """mom ← momentum × mom - lr × g, and then w + momentum × mom - lr × g."""
    step = lr * (clipped(rescale_grad * grad, clip_gradient) + wd * weight)
    mom = momentum * mom - step
    return weight + momentum * mom - step, mom


def signsgd(
    weight: ndarray, grad: ndarray,
    lr: float, wd: float = 0, rescale_grad: float = 1, clip_gradient: float = -1,
) -> Updated:
    """(1 - lr × wd) × w - lr × sign(grad), with the gradient rescaled and clipped."""
    return ((1 - lr * wd) * weight - lr * np.sign(clipped(rescale_grad * grad, clip_gradient)),)


def signum(
    weight: ndarray, grad: ndarray, mom: ndarray,
    lr: float, momentum: float = 0, wd: float = 0, rescale_grad: float = 1,
    clip_gradient: float = -1, wd_lh: float = 0,
) -> Updated:
    """`mom` is the moving mean of -g, and the result (1 - lr × wd_lh) × w + lr × sign(mom)."""
    mom = mix(mom, -(clipped(rescale_grad * grad, clip_gradient) + wd * weight), momentum)
    return (1 - lr * wd_lh) * weight + lr * np.sign(mom), mom


def adam(
    weight: ndarray, grad: ndarray, mean: ndarray, var: ndarray,
    lr: float, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8, wd: float = 0,
    rescale_grad: float = 1, clip_gradient: float = -1,
) -> Updated:
    """w - lr × mean / (√var + epsilon), with the moving means of g and g² and no correction."""
    g = clipped(rescale_grad * grad, clip_gradient) + wd * weight
    mean, var = mix(mean, g, beta1), mix(var, g * g, beta2)
    return weight - lr * mean / (np.sqrt(var) + epsilon), mean, var


def _unless_overflowed(scale: Any, new: Updated, old: Updated) -> Updated:
    """Loss scaling reports an overflow by a scale that is 0 or not finite."""
    is_usable = np.isfinite(np.array(scale)) & (scale != 0)
    return tuple(np.where(is_usable, *pair) for pair in zip(new, old, strict=True))


def adamw(
    weight: ndarray, grad: ndarray, mean: ndarray, var: ndarray,
    rescale_grad: Any, lr: float, eta: float, beta1: float = 0.9, beta2: float = 0.999,
    epsilon: float = 1e-8, wd: float = 0, clip_gradient: float = -1,
) -> Updated:
    """As `adam_update` with lr × eta, but the weight decays directly, by eta × wd × w.

    `rescale_grad` may be an array. If it is 0 or not finite, nothing changes.
    """
    moved, *moments = adam(
        weight, grad, mean, var, lr * eta, beta1, beta2, epsilon, 0, rescale_grad, clip_gradient
    )
    new = moved - eta * wd * weight, *moments
    return _unless_overflowed(rescale_grad, new, (weight, mean, var))


def adabelief(
    weight: ndarray, grad: ndarray, mean: ndarray, var: ndarray,
    rescale_grad: Any, lr: float, eta: float, beta1: float = 0.9, beta2: float = 0.999,
    epsilon: float = 1e-8, wd: float = 0, clip_gradient: float = -1,
) -> Updated:
    """As `adam_update` with lr × eta, but `var` follows (g - mean)², and g is clipped as a whole.

    `rescale_grad` may be an array. If it is 0 or not finite, nothing changes.
    """
    g = clipped(rescale_grad * grad + wd * weight, clip_gradient)
    centre = mix(mean, g, beta1)
    spread = mix(var, (g - centre) ** 2, beta2) + epsilon
    new = weight - eta * lr * centre / (np.sqrt(spread) + epsilon), centre, spread
    return _unless_overflowed(rescale_grad, new, (weight, mean, var))


def rmsprop(
    weight: ndarray, grad: ndarray, n: ndarray,
    lr: float, rho: float = 0.95, epsilon: float = 1e-8, wd: float = 0, rescale_grad: float = 1,
    clip_gradient: float = -1, clip_weights: float = -1,
) -> Updated:
    """w - lr × g / (√n + epsilon), where `n` is the moving mean of g²."""
    g = clipped(rescale_grad * grad, clip_gradient) + wd * weight
    n = mix(n, g * g, rho)
    return clipped(weight - lr * g / (np.sqrt(n) + epsilon), clip_weights), n


def rmspropalex(
    weight: ndarray, grad: ndarray, n: ndarray, g: ndarray, delta: ndarray,
    lr: float, rho: float = 0.95, momentum: float = 0.9, epsilon: float = 1e-8, wd: float = 0,
    rescale_grad: float = 1, clip_gradient: float = -1, clip_weights: float = -1,
) -> Updated:
    """Centred RMSProp with momentum. `n` and `g` are the gradient's moving mean and mean square."""
    grad = clipped(rescale_grad * grad, clip_gradient) + wd * weight
    n, g = mix(n, grad, rho), mix(g, grad * grad, rho)
    delta = momentum * delta - lr * grad / np.sqrt(g - n * n + epsilon)
    return clipped(weight + delta, clip_weights), n, g, delta


def adagrad(
    weight: ndarray, grad: ndarray, history: ndarray,
    lr: float, epsilon: float = 1e-7, wd: float = 0, rescale_grad: float = 1,
    clip_gradient: float = -1,
) -> Updated:
    """w - lr × g / (√history + epsilon), where `history` sums g²."""
    g = clipped(rescale_grad * grad, clip_gradient) + wd * weight
    history = history + g * g
    return weight - lr * g / (np.sqrt(history) + epsilon), history


def group_adagrad(
    weight: ndarray, grad: ndarray, history: ndarray,
    lr: float, rescale_grad: float = 1, clip_gradient: float = -1, epsilon: float = 1e-5,
) -> Updated:
    """AdaGrad in which `history` has one number for each row, which sums the row's mean g²."""
    g = clipped(rescale_grad * grad, clip_gradient)
    sums = history.reshape(-1, 1) + (g * g).mean(1, keepdims=True)
    return weight - lr * g / (np.sqrt(sums) + epsilon), sums.reshape(history.shape)


def ftrl(
    weight: ndarray, grad: ndarray, z: ndarray, n: ndarray,
    lr: float, lamda1: float = 0.01, beta: float = 1, wd: float = 0, rescale_grad: float = 1,
    clip_gradient: float = -1,
) -> Updated:
    """Follow the regularized leader, with the L1 penalty `lamda1` and the L2 penalty `wd`."""
    g = clipped(rescale_grad * grad, clip_gradient)
    squares = n + g * g
    z = z + g - (np.sqrt(squares) - np.sqrt(n)) * weight / lr
    shrunk = np.sign(z) * (abs(z) - lamda1).clip(0)
    return -shrunk / ((beta + np.sqrt(squares)) / lr + wd), z, squares


def ftml(
    weight: ndarray, grad: ndarray, d: ndarray, v: ndarray, z: ndarray,
    lr: float, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, t: int = 1,
    wd: float = 0, rescale_grad: float = 1, clip_grad: float = -1,
) -> Updated:
    """Follow the moving leader, at step `t`."""
    g = clipped(rescale_grad * grad, clip_grad) + wd * weight
    v = mix(v, g * g, beta2)
    scale = (1 - beta1**t) / lr * (np.sqrt(v / (1 - beta2**t)) + epsilon)
    z = mix(z, g, beta1) - (scale - beta1 * d) * weight
    return -z / scale, scale, v, z


def lamb_phase1(
    weight: ndarray, grad: ndarray, mean: ndarray, var: ndarray,
    beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-6, t: int = 1,
    bias_correction: bool = True, wd: float = 0, rescale_grad: float = 1, clip_gradient: float = -1,
) -> Updated:
    """LAMB's direction at step `t`: mean / (√var + epsilon) + wd × w."""
    g = clipped(rescale_grad * grad, clip_gradient)
    mean, var = mix(mean, g, beta1), mix(var, g * g, beta2)
    first, second = (1 - beta1**t, 1 - beta2**t) if bias_correction else (1, 1)
    return mean / first / (np.sqrt(var / second) + epsilon) + wd * weight, mean, var


def lamb_phase2(
    weight: ndarray, g: ndarray, r1: ndarray, r2: ndarray,
    lr: float, lower_bound: float = -1, upper_bound: float = -1,
) -> Updated:
    """w - lr × r1 / r2 × g. The bounds limit `r1`, and the ratio is 1 if either is 0."""
    r1 = r1 if lower_bound < 0 else r1.clip(lower_bound)
    r1 = r1 if upper_bound < 0 else r1.clip(None, upper_bound)
    return (weight - lr * np.where((r1 == 0) | (r2 == 0), 1, r1 / r2) * g,)


def lamb(
    weight: ndarray, grad: ndarray, mean: ndarray, var: ndarray, t: int, lr: float, wd: float,
    lower_bound: float = -1, upper_bound: float = -1, **options: Any,
) -> Updated:
    """Both phases of LAMB, with the norms of the weight and the direction as `r1` and `r2`."""
    g, *moments = lamb_phase1(weight, grad, mean, var, t=t, wd=wd, **options)
    return *lamb_phase2(weight, g, _norm(weight), _norm(g), lr, lower_bound, upper_bound), *moments


def lans(
    weight: ndarray, grad: ndarray, mean: ndarray, var: ndarray, t: int, lr: float, wd: float,
    beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-6, rescale_grad: float = 1,
    lower_bound: float = -1, upper_bound: float = -1, clip_gradient: float = -1,
) -> Updated:
    """LAMB on the normalized gradient, with one step along the mean and one along that gradient."""
    g = clipped(rescale_grad * grad / _norm(rescale_grad * grad), clip_gradient)
    mean, var = mix(mean, g, beta1), mix(var, g * g, beta2)
    spread, moved = np.sqrt(var / (1 - beta2**t)) + epsilon, weight
    for share, part in ((beta1, mean / (1 - beta1**t)), (1 - beta1, g)):
        step = part / spread + wd * weight
        norms = _norm(weight), _norm(step)
        (moved,) = lamb_phase2(moved, step, *norms, share * lr, lower_bound, upper_bound)
    return moved, mean, var

# fmt: on
