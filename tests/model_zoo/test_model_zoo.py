"""The architectures, against their published sizes and plain descriptions of their blocks."""

import math

import pytest

import minigluon as mx
from minigluon import np, npx
from minigluon.gluon.model_zoo import vision
from minigluon.gluon.model_zoo.vision.mobilenet import LinearBottleneck
from minigluon.nn.hybridize.cache import signature_of
from minigluon.nn.hybridize.trace import BlockTrace

from support import assert_close, reimported, scrambled


@pytest.mark.parametrize(
    ("name", "width", "count"),
    [
        # Smaller images leave the first dense layer one position, not 36 or 49.
        ("alexnet", 67, 61_100_840 - 35 * 256 * 4096),
        ("vgg11", 32, 132_863_336 - 48 * 512 * 4096),
        ("resnet18_v1", 32, 11_689_512),
        ("resnet50_v2", 32, 25_549_480),
        ("squeezenet1.0", 224, 1_248_424),
        ("squeezenet1.1", 224, 1_235_496),
        ("densenet121", 224, 7_978_856),
        ("mobilenet1.0", 32, 4_231_976),
        ("inceptionv3", 299, 23_834_568),
    ],
)
def test_the_number_of_trained_weights_is_the_published_one(name, width, count):
    net = vision.get_model(name)
    for param in net.collect_params().values():
        param.initialize("zeros")
    signature = signature_of((np.zeros((1, 3, width, width)),), {})[1]
    graph = BlockTrace(net).run(signature).graph  # settles the shapes, and computes nothing
    assert graph.outputs[0].type.shape == (1, 1000)
    params = net.collect_params().values()
    assert sum(math.prod(param.shape) for param in params if param.grad_req != "null") == count


def test_residual_blocks():
    x = np.random.normal(size=(2, 4, 6, 6))
    first = vision.BasicBlockV1(4, 1)
    second = vision.BottleneckV2(8, 2, downsample=True, in_channels=4)
    inverted, narrowing = LinearBottleneck(4, 4, 6, 1), LinearBottleneck(4, 2, 6, 1)
    for block in (first, second, inverted, narrowing):
        block.initialize()
        scrambled(block, x)
    assert_close(first(x), npx.relu(x + first.body(x)))
    activated = npx.relu(second.bn1(x))
    inner = second.conv2(npx.relu(second.bn2(second.conv1(activated))))
    expected = second.conv3(npx.relu(second.bn3(inner))) + second.downsample(activated)
    assert_close(second(x), expected)
    assert_close(inverted(x), x + inverted.out(x))
    assert_close(narrowing(x), narrowing.out(x))


def test_an_exported_model_serves_other_sizes(tmp_path):
    net = vision.ResNetV1(vision.BottleneckV1, [1, 1], [4, 8, 8], classes=3, thumbnail=True)
    net.initialize()
    small, large = np.random.normal(size=(1, 3, 4, 4)), np.random.normal(size=(3, 3, 7, 7))
    expected = scrambled(net, small)(large)
    assert expected.shape == (3, 3)
    assert_close(reimported(net, tmp_path, small)(large), expected)


def test_pretrained_weights_come_from_the_given_folder_or_mxnets(tmp_path, monkeypatch):
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"mobilenet0\.25-HASH.*no source of pretrained"):
        vision.mobilenet0_25(pretrained=True)
    net, x = vision.mobilenet0_25(classes=2), np.ones((1, 3, 8, 8))
    net.initialize()
    expected = scrambled(net, x)(x)
    assert "features.78.weight" in net.collect_params()
    (tmp_path / "models").mkdir()
    net.save_parameters(tmp_path / "models" / "mobilenet0.25-0123abcd.params")
    assert_close(vision.get_model("MobileNet0.25", pretrained=True, classes=2)(x), expected)
    monkeypatch.delenv("MXNET_HOME")
    moved = vision.get_mobilenet(0.25, True, mx.cpu(1), tmp_path / "models", classes=2)
    assert moved.output.weight.list_device() == [mx.cpu(1)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: vision.get_model("resnet19"), "'resnet19'; expected one of 'alexnet'"),
        (lambda: vision.get_resnet(3, 18), "version is 3"),
        (lambda: vision.get_vgg(12), "num_layers is 12"),
        (lambda: vision.ResNetV2(vision.BasicBlockV2, [1], [4]), "need 2 channels"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
