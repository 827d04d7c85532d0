"""Every row of the operator table gives on a GPU what it gives in NumPy.

Only the operands are put there, so a function that makes an array on the wrong device fails.
"""

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, debug, np
from minigluon.core.state import modes

from ops.table import all_cases, as_block, variables_of
from support import arrays_in, assert_close


def observe(case, device, hybridize=False):
    """The results, and then the gradients."""
    operands = case.draw()
    block, rng = as_block(case, operands), onp.random.default_rng(2)
    block.hybridize(hybridize)
    arrays = {name: np.array(x, x.dtype, device=device) for name, x in operands.items()}
    variables = [arrays[name] for name in variables_of(operands) if case.smooth]
    for array in variables:
        array.attach_grad()
    mx.random.seed(1)
    with modes(training=case.training, recording=bool(variables)), mx.cpu() if arrays else device:
        results = arrays_in(block(*arrays.values()))
        floats = [x.as_np_ndarray() for x in results if x.dtype.kind == "f" and variables]
        total = sum(
            (x * np.array(rng.standard_normal(x.shape), x.dtype, device=device)).sum()
            for x in floats
        )
        total = total + 0 * variables[0].sum() if variables else None
    if variables:
        autograd.backward([total])
    return results, [array.grad for array in variables]


@pytest.mark.parametrize("case", all_cases(), ids=str)
def test_a_row_and_its_gradients_eagerly_and_hybridized(case, gpu):
    with debug.reference():
        expected = observe(case, mx.cpu())
    for hybridize in {False, case.traceable}:
        found = observe(case, gpu, hybridize)
        for got, wanted, slack in zip(found, expected, (1, 10), strict=True):
            assert [(x.device, x.dtype) for x in got] == [(gpu, x.dtype) for x in wanted]
            for own, other in zip(got, wanted, strict=True):
                assert_close(own, other, slack * case.tolerance)
