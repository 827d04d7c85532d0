"""The other names that MXNet reads for an operator. Converters and scripts write them."""

from __future__ import annotations

from minigluon.ops.classic.densities import DENSITIES
from minigluon.ops.classic.elementwise import SAME_NAME
from minigluon.ops.classic.random import DISTRIBUTIONS

_LAYERS = """Activation BatchNorm Cast Convolution Deconvolution Dropout Embedding FullyConnected
    GroupNorm InstanceNorm LayerNorm Pad Pooling SequenceLast SequenceMask SequenceReverse
    SliceChannel"""
_RELATIONS = """Equal Not_Equal Greater Greater_Equal Lesser Lesser_Equal Logical_And Logical_Or
    Logical_Xor Hypot"""

# From a synonym's prefix and that of the usual name, to the names that follow either.
_BY_PREFIX = {
    ("", "_"): " ".join(
        [f"{kind}_{name}" for kind in ("random", "sample") for name in DISTRIBUTIONS]
        + [f"random_pdf_{name}" for name in DENSITIES]
        + ["random_randint sample_categorical sample_multinomial shuffle"]
        + ["ravel_multi_index unravel_index"]
    ),
    ("", "_random_"): "normal uniform",
    ("linalg_", "_linalg_"): """det extractdiag extracttrian gelqf gemm gemm2 inverse makediag
        maketrian potrf potri slogdet sumlogdiag syrk trmm trsm""",
    ("_npi_", ""): """all_finite amp_cast amp_multicast argsort cast clip expand_dims gather_nd
        multi_all_finite repeat slice sort swapaxes take tile""",
    ("_npi_", "_"): """copyto hypot_scalar maximum maximum_scalar minimum minimum_scalar
        random_randint rnn_param_concat shuffle slice_assign unravel_index""",
    ("_npi_", "_linalg_"): "det slogdet",
    ("_npi_", "_npx_"): "nonzero reshape",
    ("_npx_", ""): """add_n batch_dot broadcast_greater broadcast_like ctc_loss digamma erf erfinv
        gamma gammaln gather_nd log_softmax masked_log_softmax masked_softmax norm one_hot pick
        reshape_like shape_array slice slice_like smooth_l1 softmax softsign stop_gradient topk""",
    ("_npx_", "_"): "contrib_quantize contrib_quantize_v2",
    ("_npx_", "_contrib_"): """arange_like bipartite_matching box_decode box_encode box_iou box_nms
        interleaved_matmul_encdec_qk interleaved_matmul_encdec_valatt interleaved_matmul_selfatt_qk
        interleaved_matmul_selfatt_valatt intgemm_fully_connected intgemm_maxabsolute
        intgemm_prepare_data intgemm_prepare_weight intgemm_take_weight quantized_act quantized_conv
        quantized_elemwise_add quantized_elemwise_mul quantized_embedding quantized_flatten
        quantized_fully_connected quantized_pooling quantized_transpose requantize round_ste
        sign_ste sldwin_atten_context sldwin_atten_mask_like sldwin_atten_score""",
    ("_npx__image_", "_image_"): """adjust_lighting crop flip_left_right flip_top_bottom normalize
        random_brightness random_color_jitter random_contrast random_crop random_flip_left_right
        random_flip_top_bottom random_hue random_lighting random_resized_crop random_saturation
        resize to_tensor""",
    ("_sparse_", ""): f"""{SAME_NAME} ElementWiseSum Embedding FullyConnected LinearRegressionOutput
        LogisticRegressionOutput MAERegressionOutput abs add_n broadcast_add broadcast_div
        broadcast_minus broadcast_mul broadcast_plus broadcast_sub cast_storage clip concat digamma
        dot elemwise_add elemwise_div elemwise_mul elemwise_sub fix gamma gammaln log_sigmoid
        make_loss mean mish norm relu rint round rsqrt sigmoid slice stop_gradient sum where
        zeros_like""",
}


def _snake_case(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)


SYNONYMS = {
    **{
        other + name: usual + name
        for (other, usual), names in _BY_PREFIX.items()
        for name in names.split()
    },
    **{f"_npx{_snake_case(name)}": name for name in _LAYERS.split()},
    **{f"_{name}": f"_{name.lower()}" for name in _RELATIONS.split()},
    **{f"_{name.replace('_', '')}Scalar": f"_{name.lower()}_scalar" for name in _RELATIONS.split()},
    **{
        f"_npx_multibox_{name.lower()}": f"_contrib_MultiBox{name}"
        for name in ("Detection", "Prior", "Target")
    },
    "choose_element_0index": "pick",
    "crop": "slice",
    "pad": "Pad",
    "split": "SliceChannel",
    "_contrib_box_non_maximum_suppression": "_contrib_box_nms",
    "_grad_add": "elemwise_add",
    "_np_product": "_npi_prod",
    "_np_sometrue": "_npi_any",
    "_npi_abs": "_npi_absolute",
    "_npi_amax": "_npi_max",
    "_npi_amin": "_npi_min",
    "_npi_boolean_mask": "_contrib_boolean_mask",
    "_npi_inv": "_linalg_inverse",
    "_npi_split": "_split_v2",
    "_npx_batch_flatten": "Flatten",
    "_npx_batch_norm_with_relu": "_contrib_BatchNormWithReLU",
    "_npx_leaky_relu": "LeakyReLU",
    "_npx_rnn": "RNN",
    "_npx_roi_pooling": "ROIPooling",
    "_npx_scalar_poisson": "_random_poisson",
    "_npx_sync_batch_norm": "_contrib_SyncBatchNorm",
    "_npx_tensor_poisson": "_sample_poisson",
    "_npx__random_categorical": "_sample_categorical",
}
