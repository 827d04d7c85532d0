"""After calls at two sizes, no row of the operator table is traced or compiled at a third."""

import zlib
from contextlib import nullcontext

import numpy as onp
import pytest
from retracing import interpreted, later_builds

from minigluon import debug, np
from minigluon.core.errors import MXNetError
from minigluon.core.state import modes

from ops.resizing import resizings
from ops.table import all_cases, as_block, variables_of

# `lstsq` reads the rank of a matrix once that has grown tall.
CASES = [x for x in all_cases() if x.traceable and not x.source.startswith("np.linalg.lstsq(")]
COMPILED_SHARE = 8  # One row in so many runs as machine code, which is slow to generate.

# The rows that are traced again, by how they start. The list is exact.
RETRACED = (
    # At every size, as Python or NumPy builds the result from it
    *("mx.core.registry.OPS['np_polyval'](v,", "np.outer(v, a)"),  # polyval's coefficients
    *("mx.core.registry.OPS['np_delete'](a, axis=1, step=", "np.delete("),  # several places
    *("mx.image.copyMakeBorder(x, 1, 2, 0, 3, type=4)", "mx.image.imrotate(", "np.tril_indices("),
    # At each power of two, in the gradient
    *("np.cumprod(", "np.nancumprod("),
    # For tall and for wide matrices, in the gradient
    *("mx.nd.linalg.gelqf(", "np.linalg.qr(", "np.linalg.svd("),
    # For cells that divide the image, and for those that do not
    *(
        "mx.nd.contrib.AdaptiveAvgPooling2D(x, (3, 4))",
        "mx.nd.contrib.AdaptiveAvgPooling2D(x, (5, 2))",
    ),
    # Until the axis outgrows a margin, an offset or the bound of a slice
    *("np.pad(v, (9, 7), 'reflect')", "np.pad(a, 2, 'reflect', reflect_type='odd')"),
    *("np.diag(v, -1)", "t[::-1, -9:2"),
)


def calls_of(case, block):
    def accepts(operands):
        try:
            with debug.reference(), modes(training=case.training), onp.errstate(all="ignore"):
                block(*(np.array(x, x.dtype) for x in operands.values()))
        except (MXNetError, IndexError, ValueError):
            return False
        return True

    return [[*operands.values()] for operands in resizings(case.draw(), accepts)]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_later_sizes_give_the_reference_result_and_build_nothing(case):
    operands = case.draw()
    block = as_block(case, operands)
    calls = calls_of(case, block) or [[*operands.values()]] * 3
    is_compiled = zlib.crc32(case.source.encode()) % COMPILED_SHARE == 0
    wanted = [case.smooth and name in variables_of(operands) for name in operands]
    with nullcontext() if is_compiled else interpreted():
        builds = later_builds(
            block, calls, 10 * case.tolerance, wanted=wanted, training=case.training
        )
    assert bool(builds) == case.source.startswith(RETRACED), (builds, debug.retraces(block))


def test_every_listed_start_is_that_of_a_row():
    assert [x for x in RETRACED if not any(case.source.startswith(x) for case in CASES)] == []
