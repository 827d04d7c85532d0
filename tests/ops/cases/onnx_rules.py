"""Uses of operators that take a way of their own in ONNX."""

from ops.table import Case, fixed, like_numpy, normal

CASES = [
    Case("np.random.randint(3, 4, (a.shape[0], 2))", "np.full((3, 2), 3)", smooth=False),
    *like_numpy(
        """
        t[::-1, -9:2, 7:0:-2], t[-1, None, ..., 1], t[:, -9::-1]
        t[K, :, K], t[:, K, K], t[1, :, K], t[None, K, ..., None, 0], t[:, K[:, None], K]
        assign(t, (K, slice(None), 0), 2), assign(a, M, 0), assign(a, (slice(None), 1), a[:, 2])
        np.pad(a, ((0, 1), (2, 0)), constant_values=3), np.pad(I, 1), np.pad(t, 1, 'reflect')
        v @ a.T, a @ v, v @ v, v @ w.T
        """,
        operands={"K": fixed([1, 0], "int32"), "w": normal(2, 4)},
        smooth=False,
    ),
]
