"""Helpers for the tests of programs: comparisons, random inputs and checks of gradients."""

from minigluon.core.introspection import offering as _offering
from minigluon.test_utils.comparisons import *
from minigluon.test_utils.inputs import *
from minigluon.test_utils.models import *
from minigluon.test_utils.samples import *
from minigluon.test_utils.surroundings import *

__dir__ = _offering(__name__)
