"""The classic operators as functions. `mx.nd` and `mx.sym` are both made from this table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from minigluon.ops.classic.densities import DENSITIES
from minigluon.ops.classic.elementwise import SAME_NAME
from minigluon.ops.classic.random import DISTRIBUTIONS


class Signature(NamedTuple):
    """A function, its operator's name in files, and its arguments. `*data` is any number."""

    function: str
    operator: str
    inputs: tuple[str, ...]
    attributes: tuple[str, ...]


_RELATIONS = "equal not_equal lesser lesser_equal greater greater_equal"
_LOGICAL = "logical_and logical_or logical_xor"
_BROADCAST = f"add plus sub minus mul div mod power maximum minimum hypot {_RELATIONS} {_LOGICAL}"
_CONVOLUTION = "num_filter num_group workspace no_bias cudnn_tune cudnn_off layout"
_DEFORMABLE = "kernel stride dilate pad num_filter num_group num_deformable_group workspace no_bias"
_CTC = "data label data_lengths label_lengths; use_data_lengths use_label_lengths blank_label"

# Operators, to "inputs; attributes". A function with another name than its operator is written
# `function=operator`.
_ROWS = {
    f"{SAME_NAME} abs erf round rint fix rsqrt rcbrt logical_not identity=_copy": "data;",
    "relu sigmoid softsign log_sigmoid mish gamma gammaln digamma erfinv": "data;",
    "argmax_channel zeros_like ones_like shape_array size_array make_loss": "data;",
    "Flatten flatten=Flatten BlockGrad stop_gradient=BlockGrad": "data;",
    "elemwise_add elemwise_sub elemwise_mul elemwise_div": "lhs rhs;",
    "reshape_like": "lhs rhs; lhs_begin lhs_end rhs_begin rhs_end",
    " ".join(f"broadcast_{name}" for name in _BROADCAST.split()): "lhs rhs;",
    "Cast cast=Cast amp_cast": "data; dtype",
    "clip": "data; a_min a_max",
    "hard_sigmoid": "data; alpha beta",
    "smooth_l1": "data; scalar",
    "where": "condition x y;",
    # Reductions and products
    "nansum nanprod": "data; axis keepdims exclude",
    "sum sum_axis mean prod max max_axis min min_axis": "data; axis keepdims exclude",
    "argmax argmin": "data; axis keepdims",
    "norm": "data; ord axis out_dtype keepdims",
    "sort": "data; axis is_ascend",
    "argsort": "data; axis is_ascend dtype",
    "topk": "data; axis k ret_typ is_ascend dtype",
    "dot batch_dot": "lhs rhs; transpose_a transpose_b forward_stype",
    "cumsum=_np_cumsum": "a; axis dtype",
    "moments": "data; axes keepdims",
    "khatri_rao multi_all_finite multi_sum_sq": "*data;",
    "all_finite": "data; init_output",
    # New arrays
    "zeros=_zeros ones=_ones": "; shape ctx dtype",
    "full=_full": "; shape val ctx dtype",
    "arange=_arange": "; start stop step repeat infer_range ctx dtype",
    "eye=_eye": "; N M k ctx dtype",
    "linspace=_linspace": "; start stop num endpoint ctx dtype",
    "random_randint=_random_randint": "; low high shape ctx dtype",
    "sample_multinomial=_sample_multinomial": "data; shape get_prob dtype",
    "sample_categorical=_sample_categorical": "data; shape get_prob dtype",
    "shuffle=_shuffle": "data; out",
    # Shapes and selections
    "Reshape reshape=Reshape": "data; shape reverse target_shape keep_highest",
    "transpose": "data; axes",
    "SwapAxis swapaxes=SwapAxis": "data; dim1 dim2",
    "expand_dims squeeze reverse flip": "data; axis",
    "broadcast_to": "data; shape",
    "broadcast_axis broadcast_axes": "data; axis size",
    "depth_to_space space_to_depth": "data; block_size",
    "Concat concat=Concat stack add_n ElementWiseSum=add_n amp_multicast": "*data;",
    "SliceChannel split=SliceChannel": "data; num_outputs axis squeeze_axis",
    "slice_axis": "data; axis begin end",
    "slice crop=slice": "data; begin end step",
    "slice_like": "data shape_like; axes",
    "broadcast_like": "lhs rhs; lhs_axes rhs_axes",
    "tile": "data; reps",
    "repeat": "data; repeats axis",
    "Pad pad=Pad": "data; mode pad_width constant_value",
    "gather_nd": "data indices;",
    "scatter_nd": "data indices; shape",
    "batch_take": "a indices;",
    "fill_element_0index": "lhs mhs rhs;",
    "cast_storage": "data; stype",
    "im2col": "data; kernel stride dilate pad",
    "col2im": "data; output_size kernel stride dilate pad",
    "diag": "data; k axis1 axis2",
    "ravel_multi_index=_ravel_multi_index unravel_index=_unravel_index": "data; shape",
    "SequenceMask": "data sequence_length; use_sequence_length value axis",
    "SequenceLast SequenceReverse": "data sequence_length; use_sequence_length axis",
    "take": "a indices; axis mode",
    "pick choose_element_0index=pick": "data index; axis keepdims mode",
    "one_hot": "indices; depth on_value off_value dtype",
    # Layers
    "Activation": "data; act_type",
    "LeakyReLU": "data gamma; act_type slope lower_bound upper_bound",
    "softmax": "data length; axis temperature dtype use_length",
    "log_softmax softmin": "data; axis temperature dtype use_length",
    "masked_softmax masked_log_softmax": "data mask; axis temperature normalize",
    "SoftmaxActivation": "data; mode",
    "FullyConnected": "data weight bias; num_hidden no_bias flatten",
    "Convolution": f"data weight bias; kernel stride dilate pad {_CONVOLUTION}",
    "Deconvolution": f"data weight bias; kernel stride dilate pad adj target_shape {_CONVOLUTION}",
    "Pooling": "data; kernel pool_type global_pool cudnn_off pooling_convention stride pad"
    " p_value count_include_pad layout",
    "UpSampling Crop": "*data;",
    "Embedding": "data weight; input_dim output_dim dtype sparse_grad",
    "Dropout": "data; p mode axes cudnn_off",
    "BatchNorm": "data gamma beta moving_mean moving_var; eps momentum fix_gamma use_global_stats"
    " output_mean_var axis cudnn_off",
    "LayerNorm": "data gamma beta; axis eps output_mean_var",
    "GroupNorm": "data gamma beta; num_groups eps output_mean_var",
    "InstanceNorm": "data gamma beta; eps",
    "RNN": "data parameters state state_cell sequence_length; state_size num_layers bidirectional"
    " mode p state_outputs projection_size",
    "ROIPooling": "data rois; pooled_size spatial_scale",
    "Correlation": "data1 data2; kernel_size max_displacement stride1 stride2 pad_size is_multiply",
    "BilinearSampler": "data grid; cudnn_off",
    "GridGenerator": "data; transform_type target_shape",
    "SpatialTransformer": "data loc; target_shape transform_type sampler_type cudnn_off",
    "CTCLoss ctc_loss=CTCLoss": _CTC,
    "softmax_cross_entropy": "data label;",
    "MakeLoss": "data; grad_scale valid_thresh normalization",
    "SVMOutput": "data label; margin regularization_coefficient use_linear",
    "L2Normalization": "data; eps mode",
    "LRN": "data; alpha beta knorm nsize",
    "SoftmaxOutput Softmax=SoftmaxOutput": "data label; grad_scale ignore_label multi_output"
    " use_ignore preserve_shape normalization out_grad smooth_alpha",
    "LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput": "data label; grad_scale",
}

_CONTRIB_ROWS = {
    "div_sqrt_dim round_ste sign_ste": "data;",
    "arange_like": "data; start step repeat ctx axis",
    "AdaptiveAvgPooling2D": "data; output_size",
    "BilinearResize2D": "data like; height width scale_height scale_width mode align_corners",
    "ROIAlign": "data rois; pooled_size spatial_scale sample_ratio position_sensitive aligned",
    "Proposal MultiProposal": "cls_prob bbox_pred im_info; rpn_pre_nms_top_n rpn_post_nms_top_n"
    " threshold rpn_min_size scales ratios feature_stride output_score iou_loss",
    "PSROIPooling": "data rois; spatial_scale output_dim pooled_size group_size",
    "DeformablePSROIPooling": "data rois trans; spatial_scale output_dim group_size pooled_size"
    " part_size sample_per_part trans_std no_trans",
    "box_iou": "lhs rhs; format",
    "box_nms box_non_maximum_suppression=box_nms": "data; overlap_thresh valid_thresh topk"
    " coord_start score_index id_index background_id force_suppress in_format out_format",
    "box_encode": "samples matches anchors refs means stds;",
    "box_decode": "data anchors; std0 std1 std2 std3 clip format",
    "bipartite_matching": "data; is_ascend threshold topk",
    "MultiBoxPrior": "data; sizes ratios clip steps offsets",
    "MultiBoxTarget": "anchor label cls_pred; overlap_threshold ignore_label negative_mining_ratio"
    " negative_mining_thresh minimum_negative_samples variances",
    "MultiBoxDetection": "cls_prob loc_pred anchor; clip threshold background_id nms_threshold"
    " force_suppress variances nms_topk",
    "DeformableConvolution": f"data offset weight bias; {_DEFORMABLE} layout",
    "ModulatedDeformableConvolution": f"data offset mask weight bias; {_DEFORMABLE} im2col_step"
    " layout",
    "SyncBatchNorm": "data gamma beta moving_mean moving_var; eps momentum fix_gamma"
    " use_global_stats output_mean_var ndev key",
    "CTCLoss ctc_loss=CTCLoss": _CTC,
    "interleaved_matmul_selfatt_qk": "queries_keys_values; heads",
    "interleaved_matmul_selfatt_valatt": "queries_keys_values attention; heads",
    "interleaved_matmul_encdec_qk": "queries keys_values; heads",
    "interleaved_matmul_encdec_valatt": "keys_values attention; heads",
    "boolean_mask": "data index; axis",
    "index_array": "data; axes",
    "index_copy": "old_tensor index_vector new_tensor;",
    "gradientmultiplier": "data; scalar",
    "quadratic": "data; a b c",
    "fft ifft": "data; compute_size",
    "allclose": "a b; rtol atol equal_nan",
    "sldwin_atten_score": "query key dilation; w symmetric",
    "sldwin_atten_context": "score value dilation; w symmetric",
    "sldwin_atten_mask_like": "score dilation valid_length; w symmetric",
    "BatchNormWithReLU": "data gamma beta moving_mean moving_var; eps momentum fix_gamma"
    " use_global_stats output_mean_var axis cudnn_off",
    "intgemm_maxabsolute": "data;",
    "intgemm_prepare_data": "data maxabs;",
    "intgemm_prepare_weight": "weight maxabs; already_quantized",
    "intgemm_take_weight": "weight indices;",
    "intgemm_fully_connected": "data weight scaling bias; num_hidden no_bias flatten out_type",
}

_LINALG_ROWS = {
    "gemm": "A B C; transpose_a transpose_b alpha beta axis",
    "gemm2": "A B; transpose_a transpose_b alpha axis",
    "trmm trsm": "A B; transpose rightside lower alpha",
    "syrk": "A; transpose alpha",
    "potrf potri gelqf syevd sumlogdiag inverse det slogdet": "A;",
    "extractdiag makediag": "A; offset",
    "extracttrian maketrian": "A; offset lower",
}

_IMAGE_ROWS = {
    "to_tensor flip_left_right flip_top_bottom": "data;",
    "random_flip_left_right random_flip_top_bottom": "data; p",
    "random_brightness random_contrast random_saturation random_hue": "data; min_factor max_factor",
    "random_color_jitter": "data; brightness contrast saturation hue",
    "random_lighting": "data; alpha_std",
    "adjust_lighting": "data; alpha",
    "random_crop": "data; xrange yrange width height interp",
    "random_resized_crop": "data; width height area ratio interp max_trial",
    "normalize": "data; mean std",
    "resize": "data; size keep_ratio interp",
    "crop": "data; x y width height",
}

_RANDOM_ROWS = {
    "randint=random_randint": "; low high shape dtype ctx out",
    "multinomial=sample_multinomial categorical=sample_categorical": "data; shape get_prob dtype",
    "shuffle": "data; out",
}
for _name, (_, _defaults, _inputs) in DISTRIBUTIONS.items():
    _numbers = " ".join(_defaults)
    _ROWS[f"random_{_name}=_random_{_name}"] = f"; {_numbers} shape ctx dtype"
    _ROWS[f"sample_{_name}=_sample_{_name}"] = f"{_inputs or _numbers}; shape dtype"
    _RANDOM_ROWS[f"{_name}_like=random_{_name}_like"] = f"data; {_numbers}"
for _name, (_inputs, _) in DENSITIES.items():
    _ROWS[f"random_pdf_{_name}=_random_pdf_{_name}"] = f"sample {_inputs}; is_log"


def _signatures(rows: dict[str, str], prefix: str = "") -> dict[str, Signature]:
    found = {}
    for names, row in rows.items():
        inputs, attributes = (tuple(part.split()) for part in row.split(";"))
        for function, _, operator in (name.partition("=") for name in names.split()):
            found[function] = Signature(
                function, prefix + (operator or function), inputs, attributes
            )
    return found


LINALG = _signatures(_LINALG_ROWS, "_linalg_")
FUNCTIONS = _signatures(_ROWS) | {f"linalg_{name}": row for name, row in LINALG.items()}
IMAGE = _signatures(_IMAGE_ROWS, "_image_")
RANDOM = _signatures(_RANDOM_ROWS, "_")
CONTRIB = _signatures(_CONTRIB_ROWS, "_contrib_")

# The inputs that only some attributes call for.
OPTIONAL: dict[str, Callable[[dict[str, Any]], Any]] = {
    "bias": lambda attrs: not attrs["no_bias"],
    "gamma": lambda attrs: "eps" in attrs or attrs.get("act_type") == "prelu",
    "data_lengths": lambda attrs: attrs["use_data_lengths"],
    "label_lengths": lambda attrs: attrs["use_label_lengths"],
    "like": lambda attrs: attrs["mode"] == "like",
    "length": lambda attrs: attrs.get("use_length"),
    "maxabs": lambda attrs: not attrs.get("already_quantized"),
    "scaling": lambda attrs: attrs["out_type"] == "float32",
    "trans": lambda attrs: not attrs["no_trans"],
    "sequence_length": lambda attrs: attrs["use_sequence_length"],
    "state_cell": lambda attrs: attrs["mode"] == "lstm",
}

# Operations between arrays and numbers: the operator for two arrays, then the stems of the
# `_STEM_scalar` operators for a number on the right and on the left.
BETWEEN = {
    "add": ("elemwise_add", "plus", "plus"),
    "subtract": ("elemwise_sub", "minus", "rminus"),
    "multiply": ("elemwise_mul", "mul", "mul"),
    "divide": ("elemwise_div", "div", "rdiv"),
    "true_divide": ("elemwise_div", "div", "rdiv"),
    "modulo": ("_mod", "mod", "rmod"),
    "hypot": ("_hypot", "hypot", "hypot"),
    "power": ("_power", "power", "rpower"),
    "lesser": ("_lesser", "lesser", "greater"),
    "lesser_equal": ("_lesser_equal", "lesser_equal", "greater_equal"),
    "greater": ("_greater", "greater", "lesser"),
    "greater_equal": ("_greater_equal", "greater_equal", "lesser_equal"),
    **{
        name: (f"_{name}", name, name)
        for name in f"maximum minimum equal not_equal {_LOGICAL}".split()
    },
}

# Python's operators, to keys of `BETWEEN`.
ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "mod": "modulo",
    "pow": "power",
}
COMPARISONS = dict(zip(["eq", "ne", "lt", "le", "gt", "ge"], _RELATIONS.split(), strict=True))
