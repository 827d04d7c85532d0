"""What the classic operators compute, where no function of `np` or `npx` says it."""

from __future__ import annotations

_ALONG = "along the given axes, or all; with `exclude`, along all the others."
_OWN_LOSS = "Backward ignores the gradient that arrives, and sends on"
_AS_NUMBERS = "as 1 or 0 in the dtype of `lhs`."

# The distributions of `random_NAME` and its relatives, in the names of their parameters.
DISTRIBUTIONS = {
    "uniform": "spread evenly from `{0}` to `{1}`",
    "normal": "from the normal distribution with the mean `{0}` and standard deviation `{1}`",
    "gamma": "from the gamma distribution with the shape `{0}` and the scale `{1}`",
    "exponential": "from the exponential distribution with the rate `{0}`",
    "poisson": "from the Poisson distribution with the mean `{0}`",
    "binomial": "of the successes in `{0}` trials, each of probability `{1}`",
    "negative_binomial": "of the failures before `{0}` successes, each of probability `{1}`",
    "generalized_negative_binomial": "of counts with the mean {0} and variance {0} + {1} × {0}²",
}

DENSITY = (
    "The density of the {} distribution, or with `is_log` its logarithm. Each element of the"
    " parameters has a row of samples."
)

# By the operator's name in files or, for it and all its other names, that of its `Op`.
MEANINGS = {
    # Elementwise
    "classic_round": "The nearest integer, and for a half the one farther from zero.",
    "classic_rint": "The nearest integer, and for a half the lower one.",
    "classic_rsqrt": "1 / √x",
    "classic_rcbrt": "1 / ∛x",
    "classic_logical_not": "1 where x is 0, and 0 elsewhere.",
    "classic_hard_sigmoid": "alpha × x + beta, limited to [0, 1].",
    "classic_where": "`x` where `condition` is not 0, and else `y`. A vector chooses whole rows.",
    "classic_add_n": "The elementwise sum of any number of arrays.",
    "classic_amp_multicast": "The float arrays in the widest of their dtypes, or the narrowest.",
    "classic_elemwise_div": "lhs / rhs, in the dtype of `lhs`.",
    "classic_equal": f"lhs == rhs, {_AS_NUMBERS}",
    "classic_not_equal": f"lhs != rhs, {_AS_NUMBERS}",
    "classic_lesser": f"lhs < rhs, {_AS_NUMBERS}",
    "classic_lesser_equal": f"lhs <= rhs, {_AS_NUMBERS}",
    "classic_greater": f"lhs > rhs, {_AS_NUMBERS}",
    "classic_greater_equal": f"lhs >= rhs, {_AS_NUMBERS}",
    "classic_logical_and": f"Whether both are non-zero, {_AS_NUMBERS}",
    "classic_logical_or": f"Whether either is non-zero, {_AS_NUMBERS}",
    "classic_logical_xor": f"Whether exactly one is non-zero, {_AS_NUMBERS}",
    "classic_contrib_div_sqrt_dim": "x / √(the size of its last axis)",
    "classic_contrib_quadratic": "a x² + b x + c",
    "classic_gradientmultiplier": "A copy, through which the gradient is multiplied by `scalar`.",
    "log_sigmoid": "-log(1 + exp(-x))",
    "mish": "x tanh(log(1 + exp(x)))",
    "clip": "The values limited to [a_min, a_max].",
    # Reductions and products
    "classic_sum": f"The sum {_ALONG}",
    "classic_nansum": f"The sum, with NaN as 0, {_ALONG}",
    "classic_prod": f"The product {_ALONG}",
    "classic_nanprod": f"The product, with NaN as 1, {_ALONG}",
    "classic_mean": f"The mean {_ALONG}",
    "classic_max": f"The largest value {_ALONG}",
    "classic_min": f"The smallest value {_ALONG}",
    "classic_argmax": "The position of the first largest value, in the dtype of `data`.",
    "classic_argmin": "The position of the first smallest value, in the dtype of `data`.",
    "classic_argmax_channel": "`argmax` along axis 1.",
    "classic_moments": "[mean, variance] along the given axes, or all.",
    "classic_sort": "A sorted copy; for `axis=None`, of the flattened array.",
    "classic_argsort": "The positions that `sort` takes its values from, as `dtype`.",
    "classic_dot": "The sum product over the last axis of `lhs` and the first of `rhs`. A"
    " transpose takes the axis at the other end.",
    "entrywise_norm": "Σ |x| for `ord=1`, or √(Σ x²) for 2, along the given axes or all.",
    "classic_khatri_rao": "The Kronecker product of the matrices, column by column.",
    "classic_all_finite": "[1] if no element is NaN or infinite, and else [0].",
    "classic_multi_all_finite": "`all_finite` of several arrays together.",
    "classic_multi_sum_sq": "Σ (scale × x)² of each array, as a float32 vector.",
    "classic_contrib_allclose": "[1] if |a - b| <= atol + rtol |b| everywhere, and else [0].",
    "classic_contrib_fft": "The Fourier transform of the last axis, with each real part followed"
    " by its imaginary part.",
    "classic_contrib_ifft": "The real part of the inverse of `fft`, not divided by the length.",
    # New arrays
    "_zeros": "An array of this shape, filled with 0.",
    "_ones": "An array of this shape, filled with 1.",
    "_full": "An array of this shape, filled with `val`.",
    "zeros_like": "Zeros in the shape and dtype of `data`.",
    "ones_like": "Ones in the shape and dtype of `data`.",
    "classic_arange": "start, start + step and so on before `stop`, each `repeat` times. Without"
    " `stop`, from 0 to `start`.",
    "classic_eye": "An N × M matrix, square for M = 0, with ones at (i, i + k).",
    "classic_linspace": "`num` evenly spaced values from `start` to `stop`, which is the last only"
    " with `endpoint`.",
    "classic_size_array": "The number of elements, as an int64 array of shape (1,).",
    "classic_contrib_index_array": "Each element's position on `axes`, along a new last axis.",
    "classic_random_randint": "Integers from `low` to `high` - 1, all equally likely.",
    "classic_sample_multinomial": "`shape` positions drawn from each row of probabilities. With"
    " `get_prob`, their log-probabilities follow.",
    "classic_shuffle": "A copy with the first axis in a random order.",
    # Shapes and selections
    "Flatten": "A matrix with the same first axis.",
    "classic_Reshape": "The same values in a new shape. Besides sizes: 0 copies one, -1 infers"
    " one, -2 copies the rest, -3 merges two, and -4 splits one into the two that follow.",
    "classic_transpose": "The axes in the given order, or reversed.",
    "classic_squeeze": "Without the given axes of size one, or all of them; but one axis stays.",
    "classic_broadcast_to": "Axes of size one repeated to fit `shape`, where 0 keeps a size.",
    "classic_broadcast_axis": "Each `axis`, of size one, repeated to its `size`.",
    "classic_depth_to_space": "NCHW images in which block_size² groups of channels have become"
    " blocks of pixels.",
    "classic_space_to_depth": "The inverse of `depth_to_space`.",
    "classic_repeat": "Each slice along an axis, or each element, `repeats` times in a row.",
    "classic_slice_axis": "A copy of the positions `begin:end` along one axis.",
    "classic_scatter_nd": "Zeros of `shape`, with `data` where `gather_nd` would read.",
    "classic_batch_take": "a[i, indices[i]] for each row i.",
    "classic_fill_element_0index": "A copy of `lhs` with mhs[i] at (i, rhs[i]) for each row i.",
    "cast_storage": 'The same values, stored as "default", "csr" or "row_sparse".',
    "classic_im2col": "A column for each window of a convolution: (batch, channels × taps,"
    " windows).",
    "classic_col2im": "The transpose of `im2col`. It adds the values where windows overlap.",
    "classic_diag": "A vector as a matrix with it on diagonal `k`; of other arrays, that diagonal.",
    "classic_ravel_multi_index": "Positions in `shape`, a row for each axis, as flat positions.",
    "classic_unravel_index": "The inverse of `ravel_multi_index`.",
    "classic_contrib_boolean_mask": "The rows for which the vector `index` is not 0.",
    "classic_contrib_index_copy": "A copy of `old_tensor` with `new_tensor` as the listed rows.",
    "concatenate": "Arrays joined along the axis `dim`.",
    "slice_ranges": "A copy with `begin[i]:end[i]:step[i]` of each leading axis i.",
    "pad_sides": 'Each axis extended by its pair in `pad_width`, with a "constant", its "edge"'
    ' value or, for "reflect", its mirror image.',
    # Layers
    "Activation": "The function `act_type`; `npx.activation` lists them.",
    "softmax": "exp(x / temperature), scaled to sum to one along an axis. With `use_length`, over"
    " the first `length` elements of each row.",
    "classic_softmin": "`softmax` of -x.",
    "classic_SoftmaxActivation": '`softmax` along the last axis, or for "channel" along axis 1.',
    "classic_L2Normalization": 'x / √(Σ x² + eps), summed over each "instance", the "channel" axis'
    ' or the "spatial" axes.',
    "classic_LRN": "x / (knorm + alpha × the mean square of the `nsize` nearest channels) ** beta",
    "Pooling": 'The "max", "avg" or "sum" of each window, or with `global_pool` of each channel.',
    "UpSampling": 'NCHW images `scale` times as large. `sample_type` "nearest" repeats the pixels'
    ' of each input, and "bilinear" deconvolves `data` with `weight`.',
    "classic_Crop": "The part of NCHW images at `offset` or the centre, with the size `h_w` or that"
    " of a second input.",
    "classic_contrib_AdaptiveAvgPooling2D": "The means of `output_size` cells that cover NCHW"
    " images, and overlap where a pixel is cut.",
    "classic_contrib_BilinearResize2D": "NCHW images interpolated to `height` × `width`, by the"
    ' scales, or for `mode="like"` to the size of `like`.',
    "roi_align": "As `ROIPooling`, but nothing is rounded: each cell is the mean of bilinear"
    " samples, `sample_ratio` a side or by default one for each pixel.",
    "classic_contrib_MultiProposal": "`rpn_post_nms_top_n` rows of (image, x1, y1, x2, y2) for each"
    " image: the anchors, shifted by `bbox_pred`, that non-maximum suppression leaves. `im_info`"
    " has each image's height, width and scale. With `output_score`, their scores follow.",
    "psroi_pooling": "The mean of each cell of each region, in the channels of that cell's group.",
    "classic_contrib_DeformablePSROIPooling": "As `PSROIPooling` from bilinear samples, with each"
    " part moved by `trans` × `trans_std` of the region's size.",
    "classic_Correlation": "For each displacement of `data2`, the mean product of the two images'"
    " patches; without `is_multiply`, their mean absolute difference.",
    "_contrib_BatchNormWithReLU": "`BatchNorm`, and then `relu`.",
    "classic_BilinearSampler": "NCHW images interpolated at the places in `grid`, which is"
    " (batch, x and y, rows, columns) from -1 to 1. Outside the image there are zeros.",
    "classic_GridGenerator": 'A grid for `BilinearSampler`, from an "affine" matrix of 2 × 3 for'
    ' each image, or for "warp" from a shift for each pixel.',
    "classic_SpatialTransformer": "`BilinearSampler` on the grids of the affine matrices `loc`.",
    # INT8
    "classic_contrib_intgemm_maxabsolute": "The largest magnitude, as an array of shape (1,).",
    "classic_contrib_intgemm_prepare_data": "127 × data / maxabs, rounded to int8.",
    "classic_contrib_intgemm_prepare_weight": "As `intgemm_prepare_data`, or a copy of an"
    " `already_quantized` weight.",
    "classic_contrib_intgemm_take_weight": "The listed rows of a prepared weight.",
    "classic_contrib_intgemm_fully_connected": "scaling × data @ weightᵀ + bias, with the product"
    " in integers. Float data is quantized by its largest magnitude.",
    # Losses
    "classic_softmax_cross_entropy": "-log softmax(data)[label], summed over the batch.",
    "classic_MakeLoss": f'A copy. {_OWN_LOSS} `grad_scale`, divided by the "batch" size or the'
    ' number of "valid" elements, those above `valid_thresh`, if `normalization` says so.',
    "classic_SoftmaxOutput": f"The softmax. {_OWN_LOSS} that of the cross-entropy with `label`."
    " With `out_grad`, it is the product of the two. Without `multi_output`, `smooth_alpha` is the"
    " share of each label that goes to the other classes.",
    "classic_SVMOutput": f"A copy. {_OWN_LOSS} that of each class's hinge loss against all others,"
    " which is squared unless `use_linear` is set.",
    "classic_LinearRegressionOutput": f"A copy. {_OWN_LOSS} that of half the mean squared error.",
    "classic_MAERegressionOutput": f"A copy. {_OWN_LOSS} that of the mean absolute error.",
    "classic_LogisticRegressionOutput": f"The sigmoid. {_OWN_LOSS} that of the mean cross-entropy.",
    # Matrices, on the last two axes
    "classic_linalg_gemm": "alpha × A @ B + beta × C. The matrices' rows lie along `axis`.",
    "classic_linalg_gemm2": "alpha × A @ B. The matrices' rows lie along `axis`.",
    "classic_linalg_trmm": "alpha × A @ B, or with `rightside` B @ A, for one triangle of A.",
    "classic_linalg_trsm": "`trmm` with the inverse of that triangle.",
    "classic_linalg_syrk": "alpha × A @ Aᵀ, or with `transpose` Aᵀ @ A.",
    "classic_linalg_potrf": "The Cholesky factor: the lower triangular L with L @ Lᵀ = A.",
    "classic_linalg_potri": "The inverse of the matrix whose Cholesky factor is A.",
    "classic_linalg_gelqf": "[Q, L] with A = L @ Q, orthonormal rows in Q and a lower triangle L.",
    "classic_linalg_syevd": "[eigenvectors as rows, ascending eigenvalues] of symmetric matrices.",
    "classic_linalg_sumlogdiag": "Σ log A[i, i]",
    "classic_linalg_extractdiag": "The elements (i, i + offset) of square matrices.",
    "classic_linalg_makediag": "Square matrices with the last axis of A at (i, i + offset).",
    "classic_linalg_extracttrian": "The triangle from diagonal `offset` outwards, as a vector: a"
    " lower one by rows, an upper one by columns.",
    "classic_linalg_maketrian": "The inverse of `extracttrian`, with zeros elsewhere.",
    # Images, which are (height, width, channels) or a batch of those
    "image_to_tensor": "Channels moved before height and width, and the values as float32 / 255.",
    "image_normalize": "(x - mean) / std for each channel, after `to_tensor`.",
    "image_resize": "The image at `size`, which is (width, height). With `keep_ratio`, a single"
    " number is the shorter side.",
    "image_crop": "The `width` × `height` pixels whose top left corner is (x, y).",
    "classic_image_flip_left_right": "The columns of (height, width, channels) reversed.",
    "classic_image_flip_top_bottom": "The rows of (height, width, channels) reversed.",
    "image_random_crop": "A box of `width` × `height` at a random place. `xrange` and `yrange`"
    " bound that place, as shares of the room that the box has.",
    "image_random_resized_crop": "A box with a random share in `area` of the image and width /"
    " height in `ratio`, resized.",
    "classic_image_random_brightness": "The values times a random factor.",
    "classic_image_random_contrast": "The distance from the mean gray times a random factor.",
    "classic_image_random_saturation": "Each pixel's distance from its gray times a random factor.",
    "classic_image_random_hue": "The colours moved by a random number of turns of their circle.",
    "classic_image_random_color_jitter": "The four random changes of colour, each by up to the"
    " given amount, in a random order.",
    "classic_image_adjust_lighting": "Plus ImageNet's three principal colours, times `alpha`.",
    "classic_image_random_lighting": "`adjust_lighting` with normally distributed `alpha`.",
    "image_random_flip_left_right": "`flip_left_right` with the probability `p`.",
    "image_random_flip_top_bottom": "`flip_top_bottom` with the probability `p`.",
}
