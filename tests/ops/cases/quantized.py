"""INT8 operators under MXNet's names. Ranges are chosen so that a step is a round number."""

import numpy as onp

from ops.table import Case, fixed, integers

OPERANDS = {
    "X": fixed([[-2, -0.26, 0, 0.34], [1.27, 0.5, 9, 0.004]]),
    "Q": integers(-127, 128, 2, 4, dtype="int8"),
    "R": integers(-127, 128, 2, 4, dtype="int8"),
    "U": integers(0, 256, 2, 4, dtype="uint8"),
    "B": integers(-127, 128, 2, dtype="int8"),
    "S": integers(-(2**30), 2**30, 2, 4),
    "IMAGE": integers(0, 256, 1, 2, 4, 4, dtype="uint8"),
    "FILTERS": integers(-127, 128, 3, 2, 4, 4, dtype="int8"),
    "LONG": integers(200, 256, 2, 4001, dtype="uint8"),
    "WIDE": integers(100, 128, 3, 4001, dtype="int8"),
    "LEFT": integers(0, 256, 2, 3, 4, dtype="uint8"),
    "RIGHT": integers(-127, 128, 2, 5, 4, dtype="int8"),
    "STEPS": fixed([[-55, 200, 0, 7], [255, 1, 30, 99]]),
    "PEAKED": fixed([[[127, 127 / 1024, 127 / 1024]]]),
    "ROWS": fixed([1, 0, 1]),
    "V": fixed([1, 4, 4, 1]),
    "ZERO": fixed([0]),
    "H": fixed([127]),  # a step of 1 for int8
    "F": fixed([255]),  # and for uint8
}
CLIPPED = "np.rint(np.clip(X * 100, {}, {}))"
ROUNDED = "mx.ops.quantized_ranges.quantize_to_range({}.astype('float32'), out_type='uint8', min_calib_range=0, max_calib_range=255)"
PRODUCTS = "LEFT.astype(int) @ RIGHT.swapaxes(1, 2)"
DOT = "npx.quantized_batch_dot(LEFT, RIGHT, ZERO, F, -H, H, transpose_b=True"

ROWS = {
    "npx.contrib_quantize(X, ZERO, F / 100)": f"{CLIPPED.format(0, 255)}, np.zeros(1), F / 100",
    "npx.contrib_quantize(X, ZERO, H / 100, 'int8')": f"{CLIPPED.format(-127, 127)}, -H / 100, H / 100",
    "npx.contrib_quantize_v2(X, 'auto', 0, 2.55)[0]": CLIPPED.format(0, 255),
    "npx.contrib_quantize_v2(X, 'auto', -1, 1.27)[0]": CLIPPED.format(-127, 127),
    "npx.contrib_quantize_v2(X)": "np.rint(X * 127 / 9), np.array([-9]), np.array([9])",
    "npx.contrib_quantize_v2(X * 0)[0]": "X * 0",
    "npx.contrib_quantize_v2(U)": "U, np.zeros(1), np.array([255])",
    "mx.ops.quantized_ranges.quantize_to_range(X, min_calib_range=-1.27, max_calib_range=1)": (
        f"{CLIPPED.format(-127, 127)}, np.array([0.01])"
    ),
    "mx.ops.quantized_ranges.simulate_int8(X, min_calib_range=-1.27, max_calib_range=1)": (
        f"{CLIPPED.format(-127, 127)} / 100"
    ),
    "mx.ops.quantized_ranges.simulate_int8_weight(X)": (
        "np.rint(X / [[2], [9]] * 127) / 127 * [[2], [9]]"
    ),
    "mx.ops.quantized.dequantize(Q, H)": "Q * H",
    "mx.ops.quantized.dequantize(U, H, zero_point=9)": "(U - 9.0) * H",
    "mx.ops.quantized_ranges.quantize_to_range(X, out_type='uint8', zero_point=51, min_calib_range=-0.51, max_calib_range=2)[0]": (
        f"{CLIPPED.format(-51, 204)} + 51"
    ),
    "mx.ops.quantized_ranges.calibrated_range(U.astype('float32'), min_calib_range=0, max_calib_range=255)": "U * 1.0",
    "mx.ops.quantized.quantized_fully_connected(U, H, Q, H.repeat(2), num_hidden=2, no_bias=True, zero_point=9)": (
        "(U - 9.0) @ Q.T * 127 * 127"
    ),
    f"mx.ops.quantized.quantized_fully_connected(*{ROUNDED.format('U')}, Q, V[:2], num_hidden=2, no_bias=True)": (
        "U.astype(int) @ Q.T * V[:2]"
    ),
    f"mx.ops.quantized.quantized_convolution(*{ROUNDED.format('IMAGE')}, FILTERS, V[:3], kernel=(4, 4), num_filter=3, no_bias=True)": (
        "((IMAGE.astype(int) * FILTERS).sum((1, 2, 3)) * V[:3]).reshape(1, 3, 1, 1)"
    ),
    "mx.ops.quantized_rows.quantize_rows(STEPS * 2)": (
        "STEPS + [[55], [0]], np.full((2, 1), 2), np.array([[55], [0]])"
    ),
    "mx.ops.quantized_rows.quantize_rows(X, out_type='int8')[0]": "np.rint(X / [[2], [9]] * 127)",
    "mx.ops.quantized_rows.simulate_int8_rows(X, out_type='int8')": (
        "np.rint(X / [[2], [9]] * 127) / 127 * [[2], [9]]"
    ),
    "mx.ops.quantized_rows.dynamic_fully_connected(*mx.ops.quantized_rows.quantize_rows(STEPS), Q, H.repeat(2), num_hidden=2, no_bias=True)": (
        "STEPS @ Q.T * 127"
    ),
    "mx.ops.quantized_rows.dynamic_convolution(IMAGE, H.reshape(1, 1, 1, 1), FILTERS, V[:3], V[1:], kernel=(4, 4), num_filter=3)": (
        "((IMAGE.astype(int) * FILTERS).sum((1, 2, 3)) * 127 * V[:3] + V[1:]).reshape(1, 3, 1, 1)"
    ),
    "mx.ops.quantized_rows.dynamic_batch_dot(PEAKED, PEAKED.mT * 0 + 1)": "PEAKED.sum(-1, keepdims=True)",
    "mx.ops.quantized_weights.dequantize_weight(Q, V[:2])": "Q * V[:2, None]",
    "mx.ops.quantized_weights.dequantize_weight(Q[:, None], V[:2, None], B[:, None], columns=7)": (
        "(np.stack([Q & 15, Q >> 4 & 15], -1).reshape(2, 8)[:, :7] - B[:, None] * 1.0) * V[:2, None]"
    ),
    "mx.ops.quantized_weights.restore_columns(X, V, V)": "X * V + V",
    "npx.dequantize(Q, -H * 2, H), npx.dequantize(U, ZERO, H)": "Q * 2.0, U * H / 255",
    "mx.nd.contrib.dequantize(S, -H, H).as_np_ndarray()": "S * H / 2**31",
    "npx.requantize(S, -H, H)[0]": "np.rint(S / abs(S).max() * 127)",
    "npx.requantize(S, -F, F, 'auto', 0, 63.75)[0]": "np.rint(np.clip(S * F / 2**29, 0, 255))",
    "npx.quantized_conv(IMAGE, FILTERS, ZERO, F, -H, H, kernel=(4, 4), num_filter=3, no_bias=True)[0]": (
        "(IMAGE.astype(int) * FILTERS).sum((1, 2, 3)).reshape(1, 3, 1, 1)"
    ),
    "npx.quantized_fully_connected(LONG, WIDE, None, ZERO, F, -H, H, num_hidden=3, no_bias=True)[0]": (
        "LONG.astype(int) @ WIDE.T"
    ),
    "npx.quantized_fully_connected(U, Q, B, ZERO, F, -H, H, -3 * H, H, num_hidden=2)[0]": (
        "U.astype(int) @ Q.T + 3 * B.astype(int)"
    ),
    "npx.dequantize(*npx.quantized_fully_connected(U, Q, B, ZERO, F, -H, H, ZERO, 1e8 * H, num_hidden=2))": (
        "U.astype(int) @ Q.T + 1e8 * B.astype(float)"
    ),
    "npx.quantized_pooling(IMAGE, ZERO, H, (3, 3), stride=(2, 2), pooling_convention='full')[0][..., 1, 1]": (
        "IMAGE[..., 2:, 2:].max((2, 3))"
    ),
    "npx.quantized_pooling(IMAGE, ZERO, H, (3, 3), 'avg', stride=(2, 2))": (
        "np.rint(IMAGE[..., :3, :3].mean((2, 3), keepdims=True)), ZERO, H"
    ),
    "npx.quantized_act(Q, -H, H, 'relu')": "np.maximum(Q, 0), -H, H",
    "npx.quantized_flatten(IMAGE, ZERO, H)": "IMAGE.reshape(1, -1), ZERO, H",
    "npx.quantized_transpose(Q, -H, H)[0]": "Q.T",
    "npx.quantized_reshape(Q, -H, H, (4, -1))[0]": "Q.reshape(4, 2)",
    "mx.nd.contrib.quantized_reshape(IMAGE, ZERO, H, (0, -3, 0))[0].as_np_ndarray()": "IMAGE.reshape(1, 8, 4)",
    "npx.quantized_embedding(ROWS, Q, -H, H, 2, 4)": "Q[[1, 0, 1]], -H, H",
    "npx.quantized_concat(Q, U, -H / 3, H / 3, ZERO, F / 255 * 127)": (
        "np.rint(np.concatenate([Q / 3, U / 255 * 127], 1)), -H / 3, H"
    ),
    "npx.dequantize(*npx.quantized_elemwise_add(Q, U, -H, H, ZERO, F))": "Q + U.astype(float)",
    "npx.quantized_elemwise_add(Q, R, -H, H, -H, H, -381, 381)[0]": "np.rint((Q + R.astype(int)) / 3)",
    "npx.quantized_elemwise_mul(Q, U, -H, H, ZERO, F)[0]": "Q * U.astype(int)",
    "npx.quantized_elemwise_mul(Q, U, -H, H, ZERO, 2 * F, enable_float_output=True)": "Q * (2.0 * U)",
    f"{DOT})[0]": PRODUCTS,
    f"{DOT}, enable_float_output=True)": f"{PRODUCTS} * 1.0",
    f"{DOT}, min_calib_range=0, max_calib_range=127 * 501)[0]": f"np.rint(np.clip({PRODUCTS} / 501, -127, 127))",
    "npx.quantized_batch_norm(Q, V, V, V, V * V, -H, H, 0, fix_gamma=False, min_calib_range=0, max_calib_range=381)[0]": (
        "np.rint(Q / 3)"
    ),
}


def expectation(source):
    """The expected value may name operands that the call does not."""
    constants = {name: OPERANDS[name](None) for name in ("H", "F", "ZERO")}
    return lambda **operands: eval(source, {"np": onp, **constants, **operands})


CASES = [Case(source, expectation(expected), OPERANDS) for source, expected in ROWS.items()]
