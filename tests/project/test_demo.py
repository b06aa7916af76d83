import re
import signal
import struct
import subprocess
import sys

import numpy as np
import pytest

import kroton as kt
from kroton.cli import main
from kroton.data import load_digits
from kroton.demo import build_classifier
from support import assert_same


def accuracy(capsys, *arguments):
    assert main(["demo", *map(str, arguments)]) == 0
    return float(re.fullmatch(r"test accuracy (\d\.\d{4})\n", capsys.readouterr().out)[1])


def write_bands(directory, height, width, classes, test_shift=0):
    """Images whose brightness gives their class. The test split's labels are moved by a shift."""
    rng = np.random.default_rng(0)
    for split, count, shift in [("train", 150, 0), ("t10k", 30, test_shift)]:
        labels = np.arange(count) % classes
        images = labels[:, None, None] * (240 // classes) + rng.integers(
            0, 9, (count, height, width)
        )
        for kind, array in [("images-idx3", images), ("labels-idx1", (labels + shift) % classes)]:
            header = struct.pack(f">I{array.ndim}I", 0x800 + array.ndim, *array.shape)
            content = header + array.astype("uint8").tobytes()
            (directory / f"{split}-{kind}-ubyte").write_bytes(content)


def test_it_learns_the_digits(capsys):
    assert accuracy(capsys) >= 0.97


@pytest.mark.parametrize(("height", "width", "classes"), [(5, 3, 3), (1, 1, 2)])
def test_any_image_size_and_number_of_classes(height, width, classes, tmp_path, capsys):
    write_bands(tmp_path, height, width, classes)
    assert accuracy(capsys, "--data", tmp_path, "--epochs", 8, "--seed", 3) >= 0.9


def test_it_never_learns_from_the_test_split(tmp_path, capsys):
    write_bands(tmp_path, 5, 3, 3, test_shift=1)
    assert accuracy(capsys, "--data", tmp_path, "--epochs", 8) <= 0.1


def test_the_training_step_agrees_with_the_reference():
    data = load_digits()

    def losses(backend):
        with kt.config.change(backend=backend):
            step = build_classifier((1, 8, 8), 10, steps=50).train_step
        return [step(data.train_images[:n], data.train_labels[:n]) for n in (32, 7, 1, 45)]

    assert_same(losses("cpu"), losses("reference"), 1e-3)


def test_a_bad_file_gets_one_line(tmp_path, capsys):
    write_bands(tmp_path, 2, 2, 2)
    damaged = tmp_path / "t10k-images-idx3-ubyte"
    damaged.write_bytes(damaged.read_bytes()[:-1])
    assert main(["demo", "--data", str(tmp_path)]) == 1
    out, err = capsys.readouterr()
    assert not out
    assert re.fullmatch(f"kroton: {re.escape(str(damaged))}: truncated.*\n", err)


@pytest.mark.parametrize("arguments", [[], ["demo", "--epochs", "0"], ["demo", "--seed", "-1"]])
def test_bad_options(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage: kroton" in capsys.readouterr().err


def test_an_interrupt_exits_cleanly():
    command = [sys.executable, "-m", "kroton", "demo", "--epochs", "100000"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background would hand down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stderr.readline().startswith("training")
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert errors.endswith("kroton: interrupted\n")
    assert "Traceback" not in errors
