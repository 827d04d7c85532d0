"""Running exported models in ONNX Runtime."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the runtime loads

import numpy as onp
import onnx
import onnxruntime


def runtime(file):
    """The checked model, as a function from arrays to a list of NumPy arrays."""
    onnx.checker.check_model(os.fspath(file), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, map(onp.array, arrays), strict=True)))


def operators(file):
    """The operator of each node of a model, subgraphs included."""

    def walk(graph):
        for node in graph.node:
            yield node.op_type
            for attribute in node.attribute:
                yield from walk(attribute.g)

    return list(walk(onnx.load(file, load_external_data=False).graph))


def free_axes(file):
    """For each input of a model, the axes that take any size."""
    inputs = onnx.load(file, load_external_data=False).graph.input
    shapes = [each.type.tensor_type.shape.dim for each in inputs]
    return [[axis for axis, size in enumerate(shape) if size.dim_param] for shape in shapes]
