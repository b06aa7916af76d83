"""Keras 2.2.4, from PyPI, under the launcher."""

import importlib.util
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("keras"), reason="needs Keras 2.2.4")

CONVNET = """
y = rng.randint(2, size=64)
x = rng.normal(size=(64, 8, 8, 1)).astype("float32")
x[y == 1, 2:5] += 2
model = keras.Sequential([
    layers.Conv2D(4, 3, padding="same", activation="relu", input_shape=(8, 8, 1)),
    layers.BatchNormalization(), layers.MaxPooling2D(), layers.Dropout(0.1), layers.Flatten(),
    layers.Dense(2, activation="softmax"),
])
"""

MASKED_LSTM = """
x = rng.randint(1, 5, size=(64, 6)) * (np.arange(6) < rng.randint(2, 7, size=(64, 1)))
y = x[np.arange(64), (x > 0).sum(1) - 1] % 2
model = keras.Sequential([
    layers.Embedding(5, 4, mask_zero=True), layers.LSTM(8), layers.Dense(2, activation="softmax"),
])
np.testing.assert_allclose(model.predict(np.pad(x, [(0, 0), (0, 3)])), model.predict(x), rtol=1e-5)
"""

SCRIPT = """
import numpy as np
np.random.seed(0)
import keras
from keras import layers
rng = np.random.RandomState(0)
{}
model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy", ["accuracy"])
history = model.fit(x, y, batch_size=16, epochs=12, verbose=0).history
assert history["loss"][-1] < history["loss"][0] / 3 and history["acc"][-1] > 0.9, history
model.save("model.h5")
loaded = keras.models.load_model("model.h5")
np.testing.assert_allclose(loaded.predict(x), model.predict(x), rtol=1e-5)
for saved, found in zip(model.optimizer.get_weights(), loaded.optimizer.get_weights(), strict=True):
    np.testing.assert_array_equal(saved, found)
assert loaded.train_on_batch(x, y)[0] < history["loss"][0] / 2
"""


@pytest.mark.parametrize("model", [CONVNET, MASKED_LSTM], ids=["convnet", "masked_lstm"])
def test_a_model_is_fitted_saved_and_reloaded(model, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT.format(model))
    env = {**os.environ, "KERAS_BACKEND": "theano", "KERAS_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "kroton", "run", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
