"""Blocks, parameters and layers."""

from typing import TYPE_CHECKING

from minigluon import aliases
from minigluon.core.introspection import offering as _offering
from minigluon.core.keywords import explain_keywords as _explain_keywords
from minigluon.nn.block import Block as Block
from minigluon.nn.hybrid_block import HybridBlock as HybridBlock
from minigluon.nn.layers.activations import *
from minigluon.nn.layers.attention import *
from minigluon.nn.layers.basic import *
from minigluon.nn.layers.containers import *
from minigluon.nn.layers.convolution import *
from minigluon.nn.layers.deformable import *
from minigluon.nn.layers.normalization import *
from minigluon.nn.layers.pixels import *
from minigluon.nn.layers.pooling import *
from minigluon.nn.layers.resampling import *
from minigluon.nn.layers.transformer import *
from minigluon.nn.layers.weight_norms import *
from minigluon.nn.loss import *
from minigluon.nn.parameter import *
from minigluon.nn.symbol_block import SymbolBlock as SymbolBlock

__dir__ = _offering(__name__)
_explain_keywords(__name__)


if not TYPE_CHECKING:
    __getattr__ = aliases.gathering(__name__, "activations basic_layers conv_layers")
