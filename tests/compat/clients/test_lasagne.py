"""Lasagne 0.1, from PyPI, under the launcher."""

import importlib.util
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("lasagne"), reason="needs Lasagne")

SCRIPT = """
import numpy as np, theano, theano.tensor as T, lasagne
from lasagne import layers
{}
np.random.seed(0)
y = np.random.randint(2, size=32).astype("int32")
x = np.random.normal(size=(32, 1, 8, 8)).astype("float32")
x[y == 1, :, 2:5] += 2
images, labels = T.tensor4(), T.ivector()
net = Pool(Conv(layers.InputLayer((None, 1, 8, 8), images), 4, 3), 2)
net = layers.LSTMLayer(layers.ReshapeLayer(layers.dropout(net, 0.1), (-1, 4, 9)), 6)
net = layers.DenseLayer(net, 2, nonlinearity=lasagne.nonlinearities.softmax)
loss = lasagne.objectives.categorical_crossentropy(layers.get_output(net), labels).mean()
updates = lasagne.updates.adam(loss, layers.get_all_params(net, trainable=True), 0.03)
train = theano.function([images, labels], loss, updates=updates)
losses = [train(x, y) for _ in range(30)]
assert losses[-1] < losses[0] / 5, losses
"""

LAYERS = {
    "cpu": "from lasagne.layers import Conv2DLayer as Conv, MaxPool2DLayer as Pool",
    "gpu": "from lasagne.layers.dnn import Conv2DDNNLayer as Conv, MaxPool2DDNNLayer as Pool",
}


@pytest.mark.parametrize("device", LAYERS)
def test_a_network_trains(device, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT.format(LAYERS[device]))
    env = {**os.environ, "THEANO_FLAGS": f"device={device},floatX=float32"}
    command = [sys.executable, "-m", "kroton", "run", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
