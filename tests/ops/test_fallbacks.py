"""The operators that a compiled graph leaves to NumPy. The list may only shrink."""

from minigluon import autograd, np
from minigluon.backends.cpu.executable import CpuExecutable
from minigluon.backends.cpu.kernels.target import TARGETS
from minigluon.backends.cpu.lowering import table_for
from minigluon.compiler.lowering import Fallback
from minigluon.compiler.view import View
from minigluon.graph.autodiff import dependents
from minigluon.graph.control_flow.body import gradient_graph
from minigluon.nn.hybridize.cache import CachedGraph, signature_of

from ops.table import all_cases, as_block, variables_of

LAPACK = "cholesky cofactors det eig eigh inv pinv qr slogdet solve_matrices svd"
SCIPY = "digamma erfinv gamma gammaln polygamma"
SAMPLERS = """binomial categorical distinct_integers multinomial poisson random_integers shuffled
    standard_gamma image_jitter image_lighting image_placed_box image_sized_box"""
OF_INTEGERS = "around gcd lcm matmul unravel_index"
FOURIER = "classic_contrib_fft classic_contrib_ifft dft"
OTHERS = """bipartite_matching image_adjust image_spread proposals psroi_pooling psroi_spread
    searchsorted"""
ALLOWED = {*" ".join([LAPACK, SCIPY, FOURIER, SAMPLERS, OF_INTEGERS, OTHERS]).split()}


def fallbacks(graph):
    """Name those that compute something from arrays, in a graph of kernels and in its bodies."""
    steps, _ = table_for(TARGETS["avx2"]).lower(
        graph, [View.allocate(x.type) for x in graph.inputs]
    )
    for node, step in steps:
        for body in node.bodies.values() if isinstance(step, Fallback) else ():
            yield from fallbacks(body)
        is_plain = isinstance(step, Fallback) and step.inputs and not node.bodies
        if is_plain and all(view.size for view in step.views):
            yield step.op.name


def test_only_the_listed_operators_lack_a_kernel():
    found = {}
    for case in all_cases():
        operands = case.draw()
        if not case.traceable:
            continue
        with autograd.record(train_mode=case.training):
            arrays, signature = signature_of(
                tuple(np.array(x, x.dtype) for x in operands.values()), {}
            )
        cached = CachedGraph(as_block(case, operands), signature, arrays)
        if cached.function is None or any(x.op.dynamic for x in cached.traced.graph.nodes):
            continue
        graphs = [graph := cached.traced.graph]
        variables = [
            x
            for x, name in zip(graph.inputs, operands, strict=False)
            if name in variables_of(operands)
        ]
        if case.smooth and variables_of(operands):
            heads = [x for x in graph.outputs if x in dependents(graph, variables)]
            graphs.append(gradient_graph(graph, variables, heads)[0])
        for each in graphs:
            found |= dict.fromkeys(
                fallbacks(CpuExecutable(each, target=TARGETS["avx2"]).optimized[1]), case.source
            )

    assert sorted(found) == sorted(ALLOWED), {
        name: found.get(name) for name in found.keys() ^ ALLOWED
    }
