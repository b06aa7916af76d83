"""The examples' ResNet-18, against the same network in PyTorch and on a picture of a cat."""

import importlib
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import kroton as kt
from folders import ROOT
from kroton.io import load_pytorch
from pytorch_values import from_pytorch, torch
from support import floats

CATS = range(281, 286)  # In ImageNet's numbering.


@pytest.fixture
def pretrained(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("_pretrained")


@pytest.fixture
def weights(pretrained):
    try:
        return Path(pretrained.weights_file())
    except SystemExit as error:
        pytest.skip(str(error))


def logits_in_pytorch(torch, tensors, images):
    functional, held = torch.nn.functional, {k: torch.tensor(x) for k, x in tensors.items()}

    def layer(x, conv, norm, stride=1):
        weight = held[f"{conv}.weight"]
        y = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        parts = "running_mean", "running_var", "weight", "bias"
        return functional.batch_norm(y, *(held[f"{norm}.{part}"] for part in parts))

    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    x = layer((torch.tensor(images) - mean) / spread, "conv1", "bn1", 2)
    x = functional.max_pool2d(x.relu(), 3, 2, 1)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in held else 1
        y = layer(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        if stride == 2:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + layer(y, f"{block}.conv2", f"{block}.bn2")).relu()
    return functional.linear(x.mean((2, 3)), held["fc.weight"], held["fc.bias"]).numpy()


def seeded(name, shape):
    """A tensor of PyTorch's files, at a scale that keeps the activations near 1."""
    noise = floats(*shape, seed=zlib.crc32(name.encode()))
    if len(shape) > 1:
        return noise / np.float32(np.sqrt(np.prod(shape[1:])))
    return 0.1 * noise + name.endswith(("weight", "running_var"))


def test_the_network_is_pytorchs(pretrained, tmp_path):
    model, images, tensors = pretrained.ResNet18(rng=0).eval(), floats(1, 3, 64, 64), {}
    for variable, entry in model.torch_tensors().values():
        shape = variable.get_value().shape
        tensors[entry.name] = seeded(entry.name, shape[::-1] if entry.transposed else shape)
    safetensors.numpy.save_file(tensors, tmp_path / "weights")
    load_pytorch(model, tmp_path / "weights")
    (want,) = from_pytorch(lambda: [logits_in_pytorch(torch, tensors, images)])
    logits = kt.function([], model(kt.constant(images)), backend="reference")()
    np.testing.assert_allclose(logits, want, rtol=0, atol=1e-3)


def test_the_logits_with_the_published_weights(pretrained, weights):
    installed = pytest.importorskip("torch")  # What comes of fetched weights is not stored.
    names = "chelsea.png", "coffee.png", "astronaut.png", "rocket.jpg"
    images = np.concatenate([pretrained.picture(name, 224) for name in names])
    x = kt.placeholder("x", shape=(None, 3, 224, 224))
    logits = kt.function([x], pretrained.resnet18(weights.parent)(x))(images)
    expected = logits_in_pytorch(installed, safetensors.numpy.load_file(weights), images)
    print(f"the largest difference is {abs(logits - expected).max():.2g}")
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)


def test_it_knows_a_cat(pretrained, weights):
    logits = pretrained.resnet18(weights.parent)(pretrained.picture("chelsea.png", 128))
    assert kt.function([], logits, backend="reference")().argmax() in CATS


def test_missing_files_are_named(pretrained, tmp_path):
    with pytest.raises(SystemExit, match=r"model\.safetensors: cannot be read"):
        pretrained.resnet18(tmp_path)
    with pytest.raises(SystemExit, match=r"picture absent\.png: No such file"):
        pretrained.picture("absent.png", 8)
