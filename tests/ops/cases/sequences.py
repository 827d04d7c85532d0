"""The recurrent operator and CTC, against definitions that take one sample at a time."""

import itertools

import numpy as onp

from ops.table import Case, fixed, normal, uniform


def sigmoid(x):
    return 1 / (1 + onp.exp(-x))


def recur(mode, x, flat, h, c=None, lengths=None, directions=1, bound=onp.inf):
    values, size = iter(flat), (h if c is None else c).shape[2]
    rows = {"lstm": 4, "gru": 3}.get(mode, 1) * size

    def take(*shape):
        return onp.fromiter(values, float, onp.prod(shape)).reshape(shape)

    weights = [
        (
            take(rows, x.shape[2] if cell < directions else directions * h.shape[2]),
            take(rows, h.shape[2]),
            onp.eye(size) if h.shape[2] == size else take(h.shape[2], size),
        )
        for cell in range(len(h))
    ]
    biases, states = take(len(h), 2, rows), [s.astype(float) for s in (h, c) if s is not None]
    h, c = states[0], states[-1]
    for first in range(0, len(h), directions):
        y = onp.zeros((*x.shape[:2], directions, h.shape[2]))
        for back, n in onp.ndindex(directions, x.shape[1]):
            k, steps = first + back, range(len(x) if lengths is None else lengths[n])
            for t in reversed(steps) if back else steps:
                a, b = (
                    weights[k][0] @ x[t, n] + biases[k, 0],
                    weights[k][1] @ h[k, n] + biases[k, 1],
                )
                if mode == "lstm":
                    i, f, g, o = (a + b).reshape(4, -1)
                    c[k, n] = (sigmoid(f) * c[k, n] + sigmoid(i) * onp.tanh(g)).clip(-bound, bound)
                    h[k, n] = weights[k][2] @ (sigmoid(o) * onp.tanh(c[k, n]))
                elif mode == "gru":
                    r, z, _ = sigmoid(a + b).reshape(3, -1)
                    h[k, n] = z * h[k, n] + (1 - z) * onp.tanh(a[-size:] + r * b[-size:])
                else:
                    h[k, n] = onp.tanh(a + b) if mode == "rnn_tanh" else (a + b).clip(0)
                y[t, n, back] = h[k, n]
        x = y.reshape(*x.shape[:2], -1)
    return [x, *states]


def by_enumeration(scores, texts, blank, frames):
    losses = []
    for n, text in enumerate(texts):
        p = onp.exp(scores[: frames[n], n].astype(float))
        p /= p.sum(1, keepdims=True)
        total = sum(
            p[range(len(p)), path].prod()
            for path in itertools.product(range(p.shape[1]), repeat=len(p))
            if [k for k, _ in itertools.groupby(path) if k != blank] == text
        )
        losses.append(-onp.log(total) if total else 0.0)
    return onp.array(losses)


def case(source, expected, **operands):
    return Case(source, expected, {"x": normal(3, 2, 2), "L": fixed([3, 1], "int32")} | operands)


def flat(size):
    return uniform(-1, 1, size)


# fmt: off
CASES = [
    case("npx.rnn(x, w, h, mode='rnn_relu', state_size=3, num_layers=1)",
         lambda x, w, h: recur("rnn_relu", x, w, h)[0], w=flat(21), h=normal(1, 2, 3)),
    case("npx.rnn(x, w, h, mode='rnn_tanh', state_size=3, num_layers=2, p=0.5, state_outputs=True)",
         lambda x, w, h: recur("rnn_tanh", x, w, onp.zeros((2, 2, 3))), w=flat(45), h=normal(2, 0, 3)),
    case("npx.rnn(x, w, h, None, L, 'gru', 2, 2, True, True, use_sequence_length=True)",
         lambda x, w, h, L: recur("gru", x, w, h, lengths=L, directions=2), w=flat(168), h=normal(4, 2, 2)),
    case("npx.rnn(x, w, h, c, None, 'lstm', 3, 1, True, True, projection_size=2, lstm_state_clip_min=-0.4, lstm_state_clip_max=0.4)",
         lambda x, w, h, c: recur("lstm", x, w, h, c, directions=2, bound=0.4), w=flat(156), h=normal(2, 2, 2), c=normal(2, 2, 3)),
    case("npx.ctc_loss(x, T)",
         lambda x, T: by_enumeration(x, [[1, 2, 1], [2, 2], [], [1, 1, 1]], 0, [4] * 4),
         x=normal(4, 4, 3), T=fixed([[1, 2, 1], [2, 2, 0], [0, 0, 0], [1, 1, 1]])),
    case("npx.ctc_loss(x, T, F, N, True, True, 'last')",
         lambda x, T, F, N: by_enumeration(x, [[0, 0], [1], [0, 1]], 2, F),
         x=normal(5, 3, 3), T=fixed([[0, 0], [1, 7], [0, 1]], "int32"), F=fixed([5, 3, 2], "int32"), N=fixed([2, 1, 2])),
]
# fmt: on
