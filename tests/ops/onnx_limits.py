"""The rows of the operator table that ONNX export does not serve in full, by how they start.

Each list is exact. A row that it names must have the limit, and any other must not.
"""


def _each(start, ends):
    return tuple(start + end for end in ends.split())


_OP = "mx.core.registry.OPS['"
_TRANSFORM = "mx.gluon.data.vision.transforms."

# Not exported, since ONNX leaves open what their operators make of NaN.
NAN_IS_UNDEFINED = ("np.isnan(X), np.isinf(X)", "np.sort(X)", "mx.ops.quantized.quantize(X,")

# An operator has no ONNX form. Keep other expressions out of these rows, or ONNX never runs them.
REFUSED = (
    # Inverses and factorizations
    *_each("np.linalg.", "cholesky( cond( eig( inv( lstsq( matrix_rank( pinv( qr( solve("),
    *_each("np.linalg.", "svd( svdvals( tensorinv("),
    "np.linalg.norm(a, 2)",
    "np.linalg.matrix_power(m, -2)",
    *_each("mx.nd.linalg.", "gelqf( potrf( syevd( trsm("),
    *_each(_OP, "np_eigvals' np_eigvalsh' np_pinv' np_upper_cholesky' np_upper_eigh'"),
    # Random draws other than uniform, normal and integer ones
    *_each("np.random.", "gamma( multinomial("),
    "np.random.choice(v, 3, p=",
    "npx.random.categorical(",
    "mx.probability.Binomial(",
    "mx.ops.random.shuffled(",
    f"{_OP}np_gamma'",
    *_each(
        "mx.nd.moments(mx.nd.stack(mx.nd.random_",
        "gamma( poisson( negative_binomial( generalized_negative_binomial(",
    ),
    "mx.nd.mean(mx.nd.random.multinomial(",
    "mx.nd.random.multinomial(",
    "mx.nd.sort(mx.nd.shuffle(",
    *_each(_TRANSFORM, "RandomColorJitter( RandomCrop( RandomLighting( RandomResizedCrop("),
    *_each("mx.nd.image.random_", "brightness( color_jitter( contrast( hue( saturation("),
    "mx.nd.random_binomial(",
    # Area and Lanczos resizing
    f"{_TRANSFORM}Resize(2, True, 3)",
    f"{_TRANSFORM}Resize((6, 4), interpolation=10)",
    # The rest
    *_each("mx.nd.contrib.", "Proposal( PSROIPooling( fft( ifft("),
    *_each("mx.nd.random_pdf_", "dirichlet( gamma( generalized_ negative_binomial( poisson("),
    *_each("np.", "bincount( cumprod( nancumprod( gcd("),
    *_each("npx.", "bipartite_matching( ctc_loss( gamma( multibox_target("),
    "mx.ops.special.polygamma(",
    "a[True]",
)

# They export only with `dynamic=False`.
FIXED = (
    # No first axis can have another size
    "a + mx.nd.arange(2, repeat=2)",
    *_each("mx.nd.linalg.", "extracttrian( trmm("),
    "np.linalg.det(singular)",
    *_each("npx.", "multibox_detection( round_ste(X) sldwin_atten_"),
    *_each("npx.interleaved_matmul_", "encdec_valatt( selfatt_valatt("),
    f"{_OP}attended_values'](x,",
    f"{_OP}np_interp'](np.arange(4), v, x_is_scalar=True",
    f"{_OP}np_repeats'](a, repeats=(2, 0, 1)",
    f"{_TRANSFORM}Normalize((1, 2, 3, 4), 2)",
    # Python reads the size
    "mx.image.copyMakeBorder(x, 1, 2, 0, 3, type=4)",
    *_each("np.", "delete( tril_indices("),
    # An operator takes another form at another size
    "mx.nd.diag(v, 1)",
    "mx.nd.contrib.DeformablePSROIPooling(",
    *_each("np.", "diag( ptp("),
    "np.pad(a, ((2, 1), (1, 2)), 'edge')",
    "np.pad(a, 2, 'reflect', reflect_type='odd')",
    "np.pad(v, (9, 7), 'reflect')",
    *_each("npx.", "deformable_convolution( modulated_deformable_convolution( gather_nd("),
    *_each(_OP, "np_cross' np_polyval'"),
)

# The first axis of one input stays fixed, although an eager call takes it longer.
PARTLY_FIXED = ("npx.embedding(", "npx.fully_connected(t, w, flatten=False)", "np.outer(v, a)")

# They have free axes, but no result when each of those is one longer.
NOT_ONE_LONGER = (
    "mx.nd.Reshape(t, target_shape=(0, 8))",
    *_each("np.", "interp( trapz( unravel_index("),
)
