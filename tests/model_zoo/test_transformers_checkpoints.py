"""Checkpoints with PyTorch's names: small ones made here, and published ones if they download."""

import json

import ml_dtypes
import numpy as onp
import pytest
from safetensors.numpy import save_file

from minigluon import nn, np
from minigluon.core.errors import FormatError
from minigluon.gluon import model_zoo
from minigluon.gluon.model_zoo import text, vision

from support import assert_close, block_of, downloaded, reimported


def test_a_checkpoint_is_renamed_transposed_stacked_and_divided(rng):
    shapes = {
        "attn.in_proj_weight": (12, 4),
        "attn.in_proj_bias": (12,),
        "attn.out_proj.weight": (4, 4),
        "attn.out_proj.bias": (4,),
        "a.weight": (4, 2),
        "b.weight": (4, 3),
        "norm.weight": (4,),
        "norm.bias": (4,),
    }
    saved = {name: rng.standard_normal(shape) for name, shape in shapes.items()}
    names = {
        r"attention\.(query|key|value)\.": "attn.in_proj_",
        r"attention\.output": "attn.out_proj",
        "both": "a b",
    }
    layers = {"attention": nn.MultiHeadAttention(4, 2), "both": nn.Dense(5, use_bias=False)}
    net = block_of(None, **layers, norm=nn.LayerNorm())
    before = net.attention.key.weight.data().copy()
    for arrays, transposed, message in [
        (saved | {"more": saved["a.weight"]}, r"^[ab]\.", "also holds 'more'"),
        (saved | {"attn.in_proj_bias": onp.ones(13)}, r"^[ab]\.", "has 13 rows; expected 12"),
        (saved, "^c", "no matrix to transpose"),
    ]:
        with pytest.raises(FormatError, match=message):
            model_zoo.load_pytorch(net, arrays, names, transposed=transposed)
    assert_close(net.attention.key.weight.data(), before)

    model_zoo.load_pytorch(net, saved | {"more": 1}, names, transposed=r"^[ab]\.", unused="more")
    assert_close(net.attention.key.weight.data(), saved["attn.in_proj_weight"][4:8])
    assert_close(net.attention.value.bias.data(), saved["attn.in_proj_bias"][8:])
    assert_close(net.both.weight.data(), onp.hstack([saved["a.weight"], saved["b.weight"]]).T)
    assert_close(net.norm.gamma.data(), saved["norm.weight"])


def test_parameters_that_take_one_array_do_not_share_its_memory():
    net = nn.HybridSequential(*(nn.Dense(2, use_bias=False) for _ in range(2)))
    saved = {"tied.weight": onp.ones((2, 2), "float32")}
    model_zoo.load_pytorch(net, saved, {r"\d": "tied"})
    net[0].weight.data()[:] = 0
    assert net[1].weight.data().sum() == saved["tied.weight"].sum() == 4


def test_a_llama_loads_from_bfloat16_shards(tmp_path, rng):
    layer = {f"self_attn.{x}_proj": (rows, 8) for x, rows in zip("qkvo", (8, 4, 4, 8), strict=True)}
    layer |= {"mlp.gate_proj": (6, 8), "mlp.up_proj": (6, 8), "mlp.down_proj": (8, 6)}
    layer |= {"input_layernorm": (8,), "post_attention_layernorm": (8,)}
    shards = {
        "one.safetensors": {f"model.layers.0.{name}": shape for name, shape in layer.items()},
        "two.safetensors": {"model.embed_tokens": (9, 8), "model.norm": (8,), "lm_head": (9, 8)},
    }
    saved, index = {}, {}
    for file, shapes in shards.items():
        arrays = {
            f"{k}.weight": rng.normal(size=x).astype(ml_dtypes.bfloat16) for k, x in shapes.items()
        }
        save_file(arrays, tmp_path / file)
        saved, index = saved | arrays, index | dict.fromkeys(arrays, file)
    scaling = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    config = {
        "vocab_size": 9,
        "hidden_size": 8,
        "intermediate_size": 6,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 99,
        "rope_scaling": scaling | {"original_max_position_embeddings": 32},
    }

    def load(config, index):
        (tmp_path / "config.json").write_text(json.dumps(config))
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
        return text.llama(tmp_path)

    net = load(config, index)
    assert_close(net.output.weight.data(), saved["lm_head.weight"].astype("f"))
    gate = saved["model.layers.0.mlp.gate_proj.weight"].astype("f")
    assert_close(net.layers[0].feed_forward.gate.weight.data(), gate)
    assert_close(net.layers[0].attention.rotary.frequencies(), [1, 0.01 / 8])
    for change, other, message in [
        ({"tie_word_embeddings": True}, index, "differ, but are shared"),
        ({"rope_scaling": {"type": "yarn"}}, index, "default or llama3"),
        ({"model_type": "qwen2"}, index, "model_type is 'qwen2'"),
        ({}, {"x": "../one.safetensors"}, "files beside it"),
    ]:
        with pytest.raises(FormatError, match=message):
            load(config | change, other)


def test_a_vision_transformer_serves_any_image_size(tmp_path):
    sizes = {"units": 8, "hidden_size": 8, "num_layers": 1, "num_heads": 2, "classes": 3}
    net = vision.get_model("vit_base", patch_size=2, image_size=4, **sizes)
    net.initialize()
    small, large = np.zeros((1, 3, 4, 4)), np.random.normal(size=(2, 3, 6, 10))
    patches = net.features[0]
    assert_close(patches(small)[:, 1:], patches.positions.data()[:, 1:])
    expected = net(large)
    assert_close(reimported(net, tmp_path, small)(large), expected)


# What Transformers 5 gives in float32. The prompts are "The capital of France is a city that".


@pytest.mark.parametrize(
    ("make", "repository", "prompt", "logits", "new"),
    [
        (
            text.gpt2,
            "distilbert/distilgpt2",
            [464, 3139, 286, 4881, 318, 257, 1748, 326],
            [-69.57577, -68.08125, -71.32968, -74.69016],
            [468, 587, 14434, 656, 257, 1748, 286, 262],
        ),
        (
            text.llama,
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            [504, 3575, 282, 4649, 314, 253, 2240, 338],
            [10.535345, -0.002483, 3.985382, -0.449467],
            [314, 1343, 327, 624, 3428, 1463, 28, 2517],
        ),
    ],
    ids=["gpt2", "llama"],
)
def test_a_published_language_model_agrees_with_transformers(make, repository, prompt, logits, new):
    net = make(downloaded(repository))
    found = net(np.array([prompt + new[:-1]], "int32"))[0, len(prompt) - 1 :]
    onp.testing.assert_allclose(found[0, :4], logits, rtol=0, atol=1e-3)
    assert found.argmax(-1).tolist() == new


def test_the_published_vision_transformer_agrees_with_transformers():
    net = vision.vit_base(downloaded("google/vit-base-patch16-224"))
    x = onp.sin(onp.arange(3 * 224 * 224, dtype="f").reshape(1, 3, 224, 224) / 50)
    assert_close(net(np.array(x))[0, :4], [-0.716532, -0.33884, -0.676164, 0.183603], 1e-3)
