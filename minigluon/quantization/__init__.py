"""Turning a float network into one that computes in INT8. `converter.py` shows the steps."""

from minigluon.quantization.api import quantize_net
from minigluon.quantization.blocks import QuantizedBlock
from minigluon.quantization.collectors import CalibrationCollector
from minigluon.quantization.report import LayerReport, Report
from minigluon.quantization.training import AwareBlock, quantization_aware
from minigluon.quantization.tuning import tune_net

__all__ = [
    "AwareBlock",
    "CalibrationCollector",
    "LayerReport",
    "QuantizedBlock",
    "Report",
    "quantization_aware",
    "quantize_net",
    "tune_net",
]
