"""MXNet's smaller modules, inner module paths and keyword forms."""

import json
import logging
import math
import os
import pickle

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nd, np, npx, profiler, registry
from minigluon.core.errors import ArgumentError, FormatError, UnsupportedError

from support import assert_close, block_of, run_python


@pytest.mark.parametrize("version", ["2.0", "1.9"])
def test_inner_modules_are_attributes_and_can_be_imported(version):
    script = f"""
import importlib, minigluon.compat
minigluon.compat.install({version!r})
import mxnet as mx
assert mx.gluon.rnn.rnn_cell.LSTMCell is mx.gluon.rnn.LSTMCell
assert mx.nd.ndarray.array is mx.nd.array
for path in '''gluon.nn.basic_layers:Dense optimizer.optimizer:Optimizer io.io:DataBatch
    numpy.multiarray:ndarray contrib.amp.amp:init gluon.data.dataloader:default_batchify_fn
    gluon.probability.distributions.half_normal:HalfNormal operator:CustomOp name:Prefix
    gluon.contrib.data.vision.transforms.bbox.utils:bbox_iou callback:Speedometer'''.split():
    module, name = path.split(":")
    assert callable(getattr(importlib.import_module("mxnet." + module), name))
print(mx.nd._internal._plus(mx.nd.ones(1), mx.nd.ones(1)).asscalar())
"""
    assert run_python(script) == "2.0"


def test_a_program_that_imports_mxnet_gets_its_flat_inverse():
    script = """
import minigluon.compat
minigluon.compat.install()
from mxnet import np
print(np.unique_inverse(np.eye(2)).inverse_indices, np.unique_all(np.eye(2))[2].shape)
"""
    assert run_python(script) == "[1 0 0 1] (4,)"


# Arrays


def test_the_options_of_ufuncs_are_taken_with_their_defaults_only():
    x = np.array([1, 4])
    assert np.sqrt(x, where=True, dtype=None, casting="same_kind").tolist() == [1, 2]
    with pytest.raises(UnsupportedError, match=r"np\.where"):
        np.add(x, x, where=x > 1)
    with pytest.raises(TypeError, match="unexpected keyword argument 'axis'"):
        np.exp(x, axis=0)
    assert onp.add(x, x, dtype="float64").dtype == "float64"  # NumPy's own still has them


def test_the_functions_of_the_array_api():
    x = np.array([[2, 1, 2]])
    assert np.astype(x, "int8").dtype in np.integer_dtypes
    assert np.linalg.matmul(x, np.matrix_transpose(x)).item() == np.vecdot(x, x).item() == 9
    assert [each.tolist() for each in np.unique_counts(x)] == [[1, 2], [1, 2]]


def test_forms_that_numpy_or_mxnet_allow(tmp_path):
    assert np.nanquantile(np.array([1, 2, math.nan]), 0.5, interpolation="higher") == 2
    assert np.array(3).argmax(-1).shape == np.array(3).squeeze(0).shape == ()
    assert np.random.multinomial(5, [], size=2).shape == (2, 0)
    assert set(np.random.uniform(1, 3, 50, "int32").tolist()) == {1, 2}
    assert np.linalg.lstsq(np.eye(3, 2), np.ones(3), rcond=100)[2] == 2
    assert gluon.Parameter("w", shape=(None, 2)).shape == (-1, 2)
    assert isinstance(np.ones(1), nd.NDArray)
    assert not isinstance(nd.ones(1), nd.sparse.CSRNDArray)
    (tmp_path / "table").write_text("x,y\n1,\n")
    table = np.genfromtxt(tmp_path / "table", delimiter=",", skip_header=1)
    assert (table.dtype, repr(table.tolist())) == ("float32", "[1.0, nan]")


def test_a_view_in_another_shape_shares_memory_and_history():
    x = nd.zeros((1, 4))
    x.squeeze(inplace=True)[0] = 1
    x.as_np_ndarray().reshape_view(2, 2)[1] = 2
    x.slice_assign_scalar(3, (0, 1), (1, 2))
    assert x.tolist() == [[1, 3, 2, 2]]
    x.attach_grad()
    with autograd.record():
        (x.expand_dims(0, inplace=True) * 2).backward()
    assert x.grad.tolist() == [[2] * 4]


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_constraint_is_checked_on_every_call(hybridized):
    block = block_of(lambda self, x: x * npx.constraint_check(x > 0, "not positive"))
    block.hybridize(hybridized)
    assert block(np.array([2])).item() == 2
    with pytest.raises(ValueError, match="not positive"):
        block(np.array([-2]))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("to_tensor", "flip_left_right", "flip_top_bottom")),
        *((f"random_flip_{way}", {"p": 1}) for way in ("left_right", "top_bottom")),
        *(
            (f"random_{quality}", {"min_factor": 0.2, "max_factor": 0.9})
            for quality in ("brightness", "contrast", "saturation", "hue")
        ),
        *((name, {"width": 2, "height": 3}) for name in ("random_crop", "random_resized_crop")),
        (
            "random_color_jitter",
            {"brightness": 0.1, "contrast": 0.2, "saturation": 0.3, "hue": 0.4},
        ),
        ("random_lighting", {"alpha_std": 0.2}),
        ("adjust_lighting", {"alpha": (1, 2, 3)}),
        ("normalize", {"mean": 2, "std": 4}),
        ("resize", {"size": 8, "keep_ratio": True}),
        ("crop", {"x": 1, "y": 0, "width": 2, "height": 3}),
    ],
)
def test_npx_image_has_the_classic_operators(name, options):
    image, results = np.arange(60, dtype="uint8").reshape(4, 5, 3) * 97, []
    for module in (npx.image, nd.image):
        npx.seed(seed=1)
        results.append(getattr(module, name)(image, **options).tolist())
    assert results[0] == results[1] != image.tolist()


def test_intgemm_in_npx_is_close_to_the_float_layer(rng):
    x, weight = np.array(rng.standard_normal((2, 64))), np.array(rng.standard_normal((8, 64)))
    largest = npx.intgemm_maxabsolute(weight)
    rows = npx.intgemm_take_weight(npx.intgemm_prepare_weight(weight, largest), np.arange(4))
    y = npx.intgemm_fully_connected(x, rows, largest / 127, num_hidden=4, no_bias=True)
    assert abs(y - x @ weight[:4].T).max() < 0.4


def test_a_convolutional_cell_takes_its_channels_from_the_input():
    cell = gluon.rnn.Conv1DGRUCell((-1, 7), 4, 3, 3)
    cell.initialize()
    assert cell(np.ones((2, 5, 7)), cell.begin_state(2))[0].shape == (2, 4, 5)
    assert cell.i2h_weight.shape == (12, 5, 3)


def test_group_adagrad_keeps_one_sum_for_each_row():
    weight = gluon.Parameter(shape=(2, 2), init="zeros")
    weight.initialize()
    trainer = gluon.Trainer([weight], "groupadagrad", {"learning_rate": 1})
    with autograd.record():
        (weight.data() * np.array([[1, 7], [0, 2]])).backward()
    trainer.step(1)
    assert_close(weight.data(), [[-0.2, -1.4], [0, -math.sqrt(2)]])


# Modules


def test_a_registry_creates_from_every_description():
    class Base:
        def __init__(self, size=0):
            self.size = size

    @registry.get_alias_func(Base, "thing")("small", "tiny")
    class Small(Base):
        pass

    create = registry.get_create_func(Base, "thing")
    forms = '["tiny", {"size": 2}]', '{"thing": "Small", "size": 2}', Small(2)
    made = [*map(create, forms), create("SMALL", 2), create(thing="tiny", size=2)]
    assert {(type(x), x.size) for x in made} == {(Small, 2)}
    with pytest.raises(ArgumentError, match="'small', 'tiny'"):
        create("large")
    with pytest.raises(TypeError, match="subclass of Base"):
        registry.get_register_func(Base, "thing")(int)
    assert registry.get_registry(mx.init.Initializer)["xavier"] is mx.init.Xavier


def test_the_profiler_counts_nodes_and_tasks_while_it_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(profiler, "_session", type(profiler._session)())
    block, domain = block_of(lambda self, x: np.exp(x)), profiler.Domain("mine")
    block.hybridize()
    profiler.set_config(filename=tmp_path / "trace.json", profile_all=True)
    for change in (lambda: profiler.set_state("run"), profiler.pause, profiler.resume):
        change()
        with profiler.scope("outer"), profiler.scope("inner"):
            block(np.ones(3))
    domain.new_counter("steps", 4).increment(1)
    profiler.dump()
    block(np.ones(3))
    assert "outer:inner:" in profiler.dumps()
    times = json.loads(profiler.dumps(reset=True, format="json"))["Time"]
    assert [row["Count"] for rows in times.values() for row in rows.values()] == [2, 2, 2]
    assert json.loads(profiler.dumps(format="json"))["Time"] == {}
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert events[-1]["args"] == {"steps": 5}
    assert min(event["ts"] for event in events) == 0


def test_the_small_modules(tmp_path):
    assert mx.random.uniform is nd.random.uniform
    with mx.engine.bulk(5):
        assert mx.engine.set_bulk_size(7) == 5
    features = mx.runtime.Features()
    assert (features.is_enabled("cuda"), features.is_enabled("MKLDNN")) == (
        mx.num_gpus() > 0,
        False,
    )
    logger = mx.log.get_logger("surface", str(tmp_path / "log"), level=logging.INFO)
    logger.info("hello")
    logger.handlers.pop().close()
    assert (tmp_path / "log").read_text().endswith("] hello\n")


def test_libsvm_batches_are_sparse_and_wrap_around(tmp_path):
    path = tmp_path / "data"
    path.write_text("1 0:0.5 2:1.5\n-2 # nothing\n\n3 2:2 1:-1\n")
    batches = mx.io.LibSVMIter(data_libsvm=path, data_shape=(3,), batch_size=2)
    first, last = batches
    assert (first.data[0].stype, first.label[0].tolist(), last.pad) == ("csr", [1, -2], 1)
    assert last.data[0].asnumpy().tolist() == [[0, -1, 2], [0.5, 0, 1.5]]
    shuffled = mx.io.NDArrayIter(first.data[0], batch_size=2, shuffle=True)
    assert next(shuffled).data[0].data.tolist() == [0.5, 1.5]
    with pytest.raises(FormatError, match="line 1 has a column outside 0 to 1"):
        mx.io.LibSVMIter(data_libsvm=path, data_shape=(2,), batch_size=2)


# `mx.test_utils`


def test_the_checks_of_a_symbol_tell_right_from_wrong():
    utils, x = mx.test_utils, onp.array([[1.0, 2.0]])
    square = mx.sym.square(mx.sym.var("x"))
    utils.check_symbolic_forward(square, [x], [x * x])
    utils.check_symbolic_backward(square, {"x": x}, [x], {"x": 2 * x * x})
    utils.check_numeric_gradient(square, [x])
    slopes = utils.numeric_grad(square.simple_bind(mx.cpu(), x=(1, 2)), {"x": x}, eps=0.5)
    assert_close(slopes["x"], 2 * x)
    assert 0 < utils.check_speed(square, N=2, x=(1, 2)) < 1
    for check in (
        lambda: utils.check_symbolic_forward(square, [x], [x]),
        lambda: utils.check_symbolic_backward(square, [x], [x], [x]),
        lambda: utils.check_numeric_gradient(mx.sym.BlockGrad(square), [x]),
        lambda: utils.check_gluon_hybridize_consistency(gluon.nn.Identity, [x], onp.exp),
        lambda: utils.compare_optimizer(
            mx.optimizer.SGD(), mx.optimizer.SGD(wd=9), (2,), "float32"
        ),
        lambda: utils.assert_almost_equal_with_err([1, 2, 3], [1, 0, 0], etol=0.5),
    ):
        with pytest.raises(AssertionError, match="differs from"):
            check()
    utils.check_gluon_hybridize_consistency(gluon.nn.Identity, [x], onp.array)
    utils.compare_optimizer(mx.optimizer.Adam(), mx.optimizer.Adam(), [(2, 3)], "float32")
    utils.assert_almost_equal_with_err([1, 2, 3], [1, 2, 0], etol=0.5)


def test_the_statistical_checks_tell_right_from_wrong(rng):
    utils = mx.test_utils
    buckets = utils.gen_buckets_probs_with_ppf(lambda q: q, 4)
    assert len(utils.verify_generator(rng.random, *buckets, nsamples=1000)) == 5
    with pytest.raises(AssertionError, match="do not have these probabilities"):
        utils.verify_generator(lambda n: rng.random(n) ** 2, *buckets, nsamples=1000)
    assert [utils.mean_check(rng.standard_normal, mu, 1, 1000) for mu in (0, 1)] == [True, False]
    assert [utils.var_check(rng.standard_normal, sigma, 1000) for sigma in (1, 2)] == [True, False]


def test_random_inputs_have_what_was_asked_for():
    utils = mx.test_utils
    rows, (values, indices) = utils.rand_sparse_ndarray((4, 2), "row_sparse", rsp_indices=[1, 3])
    assert (indices.tolist(), rows.asnumpy()[1::2].tolist()) == ([1, 3], values.tolist())
    assert utils.create_sparse_array((30, 30), "csr", 2, density=0.1).sum() < 300
    assert not onp.linalg.eigvals(utils.new_matrix_with_real_eigvals_nd((2, 4, 4))).imag.any()
    assert utils.collapse_sum_like(onp.ones((2, 3, 4)), (3, 1)).tolist() == [[8]] * 3
    with utils.environment({"SURFACE": "1", "PATH": None}):
        assert (os.environ["SURFACE"], "PATH" in os.environ) == ("1", False)
    assert ("SURFACE" in os.environ, "PATH" in os.environ) == (False, True)


def test_errors_have_the_types_that_programs_for_mxnet_catch(tmp_path):
    missing = tmp_path / "missing"
    for load in (nd.load, mx.sym.load, mx.image.imread, gluon.nn.Dense(1).load_parameters):
        with pytest.raises(FileNotFoundError, match="missing") as caught:
            load(missing)
        assert isinstance(caught.value, mx.MXNetError)
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), ValueError)
    with pytest.raises(AssertionError, match="lacks 'weight'"):
        gluon.nn.Dense(1).load_dict({})
    with pytest.raises(AssertionError, match="has shape"):
        gluon.Parameter(shape=(1,)).set_data(np.ones(2))
    with pytest.raises(ValueError, match="has no values"):
        gluon.Parameter(shape=(1,)).reset_ctx(mx.cpu())


def test_initializers_with_the_same_options_are_equal():
    assert mx.init.Constant(2) == mx.init.Constant(2) != mx.init.Constant(3)


def test_a_vocabulary_takes_its_vectors_from_a_file(tmp_path):
    text = mx.contrib.text
    counts = text.utils.count_tokens_from_str("c B b\na c c d", to_lower=True)
    vocabulary = text.vocab.Vocabulary(counts, most_freq_count=3, reserved_tokens=["<pad>"])
    assert vocabulary.to_tokens([0, 1, 2, 3, 4]) == ["<unk>", "<pad>", "c", "b", "a"]
    (tmp_path / "fasttext").mkdir()
    (tmp_path / "fasttext/wiki.simple.vec").write_text("3 2\nb 1 2 \nz 3 4\nb 5 6\n")
    vectors = text.embedding.create("fasttext", embedding_root=tmp_path)
    assert vectors.get_vecs_by_tokens(["Z", "q"], lower_case_backup=True).tolist() == [
        [3, 4],
        [0, 0],
    ]
    joined = text.embedding.CompositeEmbedding(vocabulary, [vectors, vectors])
    joined.update_token_vectors("a", nd.ones(4))
    assert joined.idx_to_vec[2:].tolist() == [[0] * 4, [1, 2, 1, 2], [1] * 4]
    (tmp_path / "cut").write_text("a 1 2\nb 1\n")
    with pytest.raises(FormatError, match="line 2 has 1 numbers; expected 2"):
        text.embedding.CustomEmbedding(tmp_path / "cut")


def test_a_loader_serves_as_an_iterator():
    samples = gluon.data.ArrayDataset(np.ones((3, 2)), np.arange(3))
    _, last = mx.contrib.io.DataLoaderIter(gluon.data.DataLoader(samples, 2))
    assert (last.data[0].tolist(), last.label[0].tolist(), last.pad) == (
        [[1, 1], [0, 0]],
        [2, 0],
        1,
    )


def test_a_sequential_that_could_be_one_graph_says_so():
    with pytest.warns(UserWarning, match="HybridSequential is faster"):
        gluon.nn.Sequential(gluon.nn.Dense(1)).hybridize()


@pytest.mark.parametrize("hybridized", [False, True])
def test_dynamic_unroll_is_unroll_at_any_length(hybridized, rng):
    def forward(self, x, lengths):
        first = self.cell.begin_state(2)
        return gluon.rnn.dynamic_unroll(self.cell, x, first, layout="NTC", valid_length=lengths)

    block, lengths = block_of(forward), np.array([1, 3])
    block.cell = gluon.rnn.GRUCell(4)
    block.initialize()
    block.hybridize(hybridized)
    for length in (3, 5):
        x = np.array(rng.standard_normal((2, length, 3)))
        outputs, [state] = block(x, lengths)
        expected, [last] = block.cell.unroll(length, x, merge_outputs=True, valid_length=lengths)
        assert_close(outputs, expected.asnumpy())
        assert_close(state, last.asnumpy())
