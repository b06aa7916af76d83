"""Monitors, progress reports and the logger."""

import logging

import nnabla.monitor as M
import numpy as np
from nnabla.logger import logger as same
from nnabla.utils import image_utils as images
from nnabla.utils.progress import configure_progress, progress
from numpy.testing import assert_array_equal

import nnabla as nn
from nnabla import logger
from nnabla_support import close


def test_image_monitors(tmp_path):
    monitor, batch = M.Monitor(tmp_path), np.arange(12.0).reshape(3, 1, 2, 2)
    M.MonitorImage("a b", monitor, num_images=2).add(0, nn.Variable.from_numpy_array(batch))
    tiles = M.MonitorImageTile("t", monitor, interval=2, normalize_method=lambda x: x / 255)
    for i in range(3):
        tiles.add(i, nn.NdArray.from_numpy_array(batch + 0.5))
    written = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("*/*"))
    assert written == ["a-b/000000-000.png", "a-b/000000-001.png", "t/000000.png", "t/000001.png"]
    assert M.tile_images(batch)[1].tolist() == [2, 3, 0, 6, 7, 0]
    assert_array_equal(images.imread(tmp_path / written[-1]), M.tile_images(batch))


def test_a_series_keeps_each_value_of_a_live_array(tmp_path):
    series, live = M.MonitorSeries("s", M.Monitor(tmp_path), interval=2), np.zeros(())
    for i in range(2):
        live[...] = i
        series.add(i, live)
    assert (tmp_path / "s.series.txt").read_text() == "1 0.5\n"


def test_progress_goes_to_a_file_and_a_callback(tmp_path):
    calls = []
    configure_progress(str(tmp_path / "state"), lambda *state: calls.append(state))
    progress("Work", 0.5)
    configure_progress("", lambda *state: None)
    assert calls == [(None, 0.0), ("Work", 0.5)] and (tmp_path / "state").exists()


def test_a_second_run_starts_its_log_afresh_and_keeps_the_first(tmp_path):
    for loss in (5, 7):
        M.MonitorSeries("loss", M.Monitor(tmp_path)).add(0, loss)
    logs = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert logs == {"loss.series.txt": "0 7\n", "loss.series.1.txt": "0 5\n"}


def test_monitors_write_interval_means_and_times(tmp_path):
    monitor = M.Monitor(str(tmp_path / "run"))
    series = M.MonitorSeries("Training loss", monitor, interval=2)
    timer = M.MonitorTimeElapsed("Training time", monitor, interval=2)
    for i in range(5):
        series.add(i, np.array(i * 1.5, np.float32))
        timer.add(i)
    assert (tmp_path / "run" / "Training-loss.series.txt").read_text() == "1 0.75\n3 3.75\n"
    times = np.loadtxt(tmp_path / "run" / "Training-time.timer.txt")
    close(times[:, [0, 2]], [[1, 2], [3, 2]])
    assert (times[:, [1, 3]] >= 0).all()


def test_logger_is_a_standard_logger_under_both_imports(caplog):
    assert logger is same
    with caplog.at_level(logging.INFO, logger="nnabla"):
        logger.info("context: %s", "cpu")
    assert caplog.messages == ["context: cpu"]
