"""Turning a float network into one that computes in INT8. `converter.py` shows the steps."""

from minigluon.quantization.accuracy_search import tune_net
from minigluon.quantization.blocks import QuantizedBlock, quantize_net
from minigluon.quantization.choice import AccuracyWarning
from minigluon.quantization.collectors import CalibrationCollector
from minigluon.quantization.fake_quantization import AwareBlock, quantization_aware
from minigluon.quantization.report import LayerReport, Report
from minigluon.quantization.weight_only import quantize_weights

__all__ = [
    "AccuracyWarning",
    "AwareBlock",
    "CalibrationCollector",
    "LayerReport",
    "QuantizedBlock",
    "Report",
    "quantization_aware",
    "quantize_net",
    "quantize_weights",
    "tune_net",
]
