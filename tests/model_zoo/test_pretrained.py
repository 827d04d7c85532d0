"""Pretrained weights, from small files in a folder that is laid out as Hugging Face's cache."""

import json
import sys

import huggingface_hub.constants
import huggingface_hub.file_download
import numpy as onp
import pytest
from safetensors.numpy import save_file

import minigluon as mx
from minigluon import np, npx
from minigluon.core.errors import FormatError
from minigluon.gluon.model_zoo import text, vision
from minigluon.model_zoo.vision import resnet

from support import assert_close, scrambled

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a repository in the cache. Nothing can be downloaded."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for module in (huggingface_hub.constants, huggingface_hub.file_download):  # old ones copy it
        monkeypatch.setattr(module, "HF_HUB_CACHE", str(tmp_path / "hub"), raising=False)
    monkeypatch.setenv("MXNET_HOME", str(tmp_path / "mxnet"))

    def put(repository, arrays, config=None, cache=tmp_path / "hub"):
        home, commit = cache / f"models--{repository.replace('/', '--')}", "a" * 40
        folder = home / "snapshots" / commit
        folder.mkdir(parents=True, exist_ok=True)
        (home / "refs").mkdir(exist_ok=True)
        (home / "refs" / "main").write_text(commit)
        save_file(arrays, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    return put


def random_arrays(shapes):
    draw = onp.random.default_rng(0).uniform
    return {
        name: draw(0.5 if name.endswith("_var") else -1, 1, shape).astype("float32")
        for name, shape in shapes.items()
    }


@pytest.fixture
def timm(monkeypatch):
    """PyTorch's arrays for a ResNet of one bottleneck in each of two stages, which "50" now is."""
    monkeypatch.setitem(resnet._SIZES, 50, ((None, (4, 4, 8)), (1, 1)))
    layers = {
        "conv1 bn1": (4, 3, 7, 7),
        "layer2.0.downsample.0 layer2.0.downsample.1": (8, 4, 1, 1),
    }
    for stage, width in ((1, 1), (2, 2)):
        filters = (width, 4, 1, 1), (width, width, 3, 3), (4 * width, width, 1, 1)
        for n, shape in enumerate(filters, 1):
            layers[f"layer{stage}.0.conv{n} layer{stage}.0.bn{n}"] = shape
    shapes = {"fc.weight": (1000, 8), "fc.bias": (1000,)}
    for names, shape in layers.items():
        conv, norm = names.split()
        shapes[f"{conv}.weight"] = shape
        for part in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"{norm}.{part}"] = shape[:1]
    return random_arrays(shapes) | {"bn1.num_batches_tracked": onp.array(7)}


def pytorch_resnet(arrays, x):
    w = {name: np.array(data) for name, data in arrays.items()}

    def layer(x, conv, norm, stride=1):
        channels, _, size, _ = w[f"{conv}.weight"].shape
        sizes = {"kernel": (size,) * 2, "stride": (stride,) * 2, "pad": (size // 2,) * 2}
        x = npx.convolution(x, w[f"{conv}.weight"], num_filter=channels, no_bias=True, **sizes)
        parts = ("running_mean", "running_var", "weight", "bias")
        mean, var, scale, shift = (w[f"{norm}.{part}"].reshape(-1, 1, 1) for part in parts)
        return (x - mean) / np.sqrt(var + 1e-5) * scale + shift

    x = npx.relu(layer(x, "conv1", "bn1", 2))
    x = npx.pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1))
    for at, stride in (("layer1.0", 1), ("layer2.0", 2)):
        y = npx.relu(layer(x, f"{at}.conv1", f"{at}.bn1"))
        y = npx.relu(layer(y, f"{at}.conv2", f"{at}.bn2", stride))
        shortcut = x if stride == 1 else layer(x, f"{at}.downsample.0", f"{at}.downsample.1", 2)
        x = npx.relu(layer(y, f"{at}.conv3", f"{at}.bn3") + shortcut)
    return x.mean((2, 3)) @ w["fc.weight"].T + w["fc.bias"]


def test_a_resnet_takes_pytorchs_weights_from_the_cache_root_or_a_folder(publish, timm, tmp_path):
    x = np.random.normal(size=(2, 3, 16, 16))
    expected = pytorch_resnet(timm, x)
    folder = publish("timm/resnet50.a1_in1k", timm, cache=tmp_path / "root")
    assert_close(vision.resnet50_v1b(pretrained=True, root=tmp_path / "root")(x), expected)
    assert_close(vision.resnet50_v1b(pretrained=folder)(x), expected)
    with pytest.raises(FileNotFoundError, match=r"cannot download .* timm/resnet50\.a1_in1k"):
        vision.resnet50_v1b(pretrained=True)
    publish("timm/resnet50.a1_in1k", timm)
    net = vision.get_model("resnet50_v1b", pretrained=True, device=mx.cpu(1))
    assert net.output.weight.list_device() == [mx.cpu(1)]
    assert_close(net(x.to_device(mx.cpu(1))), expected)


def test_a_repository_needs_no_owner(publish, timm):
    publish("resnet", timm)
    assert_close(vision.resnet50_v1b("resnet").output.bias.data(), timm["fc.bias"])


def test_mxnets_file_comes_before_the_hub(publish, timm, tmp_path):
    publish("timm/resnet50.a1_in1k", timm, cache=tmp_path)
    net, x = vision.resnet50_v1b(), np.random.normal(size=(1, 3, 16, 16))
    net.initialize()
    scrambled(net, x).save_parameters(tmp_path / "resnet50_v1b.params")
    assert_close(vision.resnet50_v1b(pretrained=True, root=tmp_path)(x), net(x))


@pytest.mark.parametrize("prefix", ["", "arg:resnetv13_"])
def test_files_with_the_names_of_mxnet_1x(tmp_path, monkeypatch, prefix):
    monkeypatch.setitem(resnet._SIZES, 34, (((vision.BasicBlockV1,), (2, 2)), (1,)))
    net, x = vision.resnet34_v1(), np.random.normal(size=(1, 3, 16, 16))
    net.initialize()
    layers = {
        "features.0": "conv0",
        "features.1": "batchnorm0",
        "features.4.0.body.0": "stage1_conv0",
        "features.4.0.body.1": "stage1_batchnorm0",
        "features.4.0.body.3": "stage1_conv1",
        "features.4.0.body.4": "stage1_batchnorm1",
        "output": "dense0",
    }
    arrays = {}
    for path, param in sorted(scrambled(net, x).collect_params().items(), reverse=True):
        layer, _, name = path.rpartition(".")
        arrays[f"{prefix}{layers[layer]}_{name}"] = param.data().as_nd_ndarray()
    mx.nd.save(tmp_path / "resnet34_v1.params", arrays)
    assert_close(vision.resnet34_v1(pretrained=True, root=tmp_path)(x), net(x))


def test_gluoncvs_names_are_understood(publish, timm, tmp_path):
    def renamed(name):
        is_norm = timm[name].ndim == 1 and not name.startswith("fc")
        return name.replace("weight", "gamma").replace("bias", "beta") if is_norm else name

    arrays = {renamed(name): mx.nd.array(data) for name, data in timm.items() if data.ndim}
    mx.nd.save(tmp_path / "resnet50_v1b-0123abcd.params", arrays)
    x = np.random.normal(size=(1, 3, 16, 16))
    assert_close(vision.resnet50_v1b(pretrained=True, root=tmp_path)(x), pytorch_resnet(timm, x))


def test_weights_of_another_resnet_are_refused(publish, timm):
    deeper = publish("a/deeper", timm | {"layer2.1.conv1.weight": timm["conv1.weight"]})
    with pytest.raises(FormatError, match=r"safetensors.*also holds 'layer2\.1\.conv1\.weight'"):
        vision.resnet50_v1b(pretrained="a/deeper")
    with pytest.raises(FormatError, match=r"'fc\.weight'.*\(1000, 8\); expected \(10, 8\)"):
        vision.resnet50_v1b(pretrained=deeper, classes=10)
    del timm["layer1.0.bn3.bias"]
    with pytest.raises(FormatError, match=r"lacks 'layer1\.0\.bn3\.bias'"):
        vision.resnet50_v1b(pretrained=publish("a/less", timm))
    with pytest.raises(ValueError, match=r"only resnet18_v1.*take PyTorch's"):
        vision.squeezenet1_1(pretrained=deeper)


def test_a_missing_source_is_explained(publish, tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"resnet34_v1.*no source of pretrained weights"):
        vision.resnet34_v1(pretrained=True)
    with pytest.raises(FileNotFoundError, match=r"no config\.json in the folder"):
        text.bert_base(pretrained=tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"minigluon\[hub\]"):
        vision.resnet18_v1(pretrained=True)


def transformer(model_type):
    """A config, arrays under Transformers' names, and the layers of theirs that each of ours is."""
    config = {"model_type": model_type, "vocab_size": 9, "max_position_embeddings": 5}
    if model_type == "bert":
        config |= {"hidden_size": 4, "intermediate_size": 6, "type_vocab_size": 2}
        config |= {"num_hidden_layers": 1, "num_attention_heads": 2}
        start, pooler = "bert.encoder.layer.0", "bert.pooler.dense"
        parts = (
            "attention.self.query attention.self.key attention.self.value attention.output.dense "
            "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
        )
    else:
        config |= {"dim": 4, "hidden_dim": 6, "n_layers": 1, "n_heads": 2}
        config |= {"architectures": ["DistilBertForSequenceClassification"]}
        start, pooler = "distilbert.transformer.layer.0", "pre_classifier"
        parts = (
            "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm "
            "ffn.lin1 ffn.lin2 output_layer_norm"
        )
    q, k, v, out, first, expand, contract, second = (f"{start}.{x}" for x in parts.split())
    embeddings = f"{model_type}.embeddings"
    layers = {
        "encoder.norm": ([f"{embeddings}.LayerNorm"], (4,)),
        "encoder.layers.0.attention.qkv": ([q, k, v], (4, 4)),
        "encoder.layers.0.attention.output": ([out], (4, 4)),
        "encoder.layers.0.attention_norm": ([first], (4,)),
        "encoder.layers.0.expand": ([expand], (6, 4)),
        "encoder.layers.0.contract": ([contract], (4, 6)),
        "encoder.layers.0.output_norm": ([second], (4,)),
        "pooler": ([pooler], (4, 4)),
        "output": (["classifier"], (3, 4)),
    }
    tables = {"words": ("word", 9), "positions": ("position", 5), "token_types": ("token_type", 2)}
    shapes, origins = {}, {}
    for ours, (theirs, rows) in tables.items():
        shapes[f"{embeddings}.{theirs}_embeddings.weight"] = rows, 4
        origins[f"encoder.{ours}.weight"] = [f"{embeddings}.{theirs}_embeddings.weight"]
    for ours, (theirs, shape) in layers.items():
        own = ("weight", "bias") if shape[1:] else ("gamma", "beta")
        saved = own if model_type == "bert" else ("weight", "bias")  # BERT's file is older
        for mine, other, size in zip(own, saved, (shape, shape[:1]), strict=True):
            origins[f"{ours}.{mine}"] = names = [f"{layer}.{other}" for layer in theirs]
            shapes |= dict.fromkeys(names, size)
    return config, random_arrays(shapes), origins


def assert_loaded(net, arrays, origins, but=()):
    for name, param in net.collect_params().items():
        expected = onp.concatenate([arrays[origin] for origin in origins[name]])
        assert onp.array_equal(param.data().asnumpy(), expected) != name.startswith(but), name


def test_distilbert_comes_with_its_classifier(publish):
    config, arrays, origins = transformer("distilbert")
    publish(SST2, arrays, config)
    net = text.distilbert_base(pretrained=True)
    assert_loaded(net, arrays, origins)
    assert net(np.ones((2, 5))).shape == (2, 3)
    with pytest.warns(UserWarning, match="`output`.*random"):
        net = text.distilbert_base(pretrained=True, classes=7)
    assert_loaded(net, arrays, origins, but="output")
    assert net(np.ones((2, 5))).shape == (2, 7)


def test_bert_gets_a_new_classifier_if_the_files_is_for_another_task(publish):
    config, arrays, origins = transformer("bert")
    config["architectures"] = ["BertForTokenClassification"]
    publish("google-bert/bert-base-uncased", arrays, config)
    with pytest.warns(UserWarning, match="`output`.*random"):
        assert_loaded(text.bert_base(pretrained=True, classes=3), arrays, origins, but="output")
    bare = {name.removeprefix("bert."): x for name, x in arrays.items() if "pooler" not in name}
    with pytest.warns(UserWarning, match="`pooler` and `output`"):
        net = text.bert_base(pretrained=publish("a/bare", bare, config))
    assert_loaded(net, arrays, origins, but=("pooler", "output"))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"model_type": "roberta"}, {}, "model_type is 'roberta'; expected 'bert'"),
        ({"hidden_act": "relu"}, {}, "hidden_act is 'relu'"),
        ({"num_hidden_layers": 2}, {}, r"lacks 'bert\.encoder\.layer\.1\."),
        ({"vocab_size": None}, {}, r"config\.json.*vocab_size"),
        ({}, {"num_heads": 4}, "num_heads is 4, but .* has 2"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(publish, change, options, message):
    config, arrays, _ = transformer("bert")
    with pytest.raises(ValueError, match=message):
        text.bert_base(pretrained=publish("a/b", arrays, config | change), **options)
