"""The training loop: reports, validation, early stopping, logs and resuming."""

import csv
import os
import struct

import numpy as np
import pytest

import kroton as kt
from kroton import io
from kroton.data import Batches
from kroton.errors import ArgumentError, DataError, NumericalError
from kroton.train import CSVLog, EarlyStopping, Log, TensorBoardLog, evaluate, fit
from resumable import bits, build

FIVE = np.arange(5.0)


@pytest.fixture(autouse=True)
def _reference():
    with kt.config.change(backend="reference"):
        yield


class Crash(Log):
    """It fails after the other logs have a report, and before the checkpoint has."""

    def __init__(self, step):
        self.step = step

    def write(self, row):
        if row["step"] == self.step:
            raise KeyboardInterrupt


def column(history, name):
    return [row[name] for row in history]


@pytest.mark.parametrize(
    "options, steps, epochs, losses",
    [
        ({"epochs": 2}, [3, 6], [1, 2], [2, 2]),
        ({"steps": 4}, [3, 4], [1, 2], [2, 0.5]),
        ({"steps": 3}, [3], [1], [2]),
        ({"epochs": 1, "steps": 9, "every": 2}, [2, 3], [1, 1], [1.5, 4]),
        ({"epochs": 2, "every": 2}, [2, 4, 6], [1, 2, 2], [1.5, 5 / 3, 3]),
    ],
)
def test_reports_are_means_over_examples(options, steps, epochs, losses):
    history = fit(np.mean, Batches(FIVE, 2), **options)
    assert (column(history, "step"), column(history, "epoch")) == (steps, epochs)
    assert column(history, "loss") == pytest.approx(losses)


def test_a_second_run_counts_its_own_epochs():
    batches = Batches(FIVE, 2)
    fit(np.mean, batches, steps=3)
    assert column(fit(np.mean, batches, epochs=1), "step") == [3]


@pytest.mark.parametrize("batch", [(FIVE, 1), [FIVE, 1], {"y": 1, "x": FIVE}])
def test_any_iterable_of_batches(batch):
    for batches in [batch], iter([batch]), lambda: iter([batch]):
        history = fit(lambda x, y: {"gap": x - y}, batches, epochs=1, validate=lambda: {"a": 7})
        assert history == [{"step": 1, "epoch": 1, "gap": 1, "val_a": 7}]


def test_evaluating_does_not_move_the_batches():
    batches = Batches(FIVE, 2)
    history = fit(np.mean, batches, epochs=1, every=1, validate=lambda: evaluate(abs, batches))
    assert column(history, "loss") == [0.5, 2.5, 4] and column(history, "val_loss") == [2, 2, 2]
    assert evaluate(lambda x: {"big": x > 2}, batches) == {"big": 0.4}


@pytest.mark.parametrize("sign", [1, -1])
def test_early_stopping_restores_the_best_also_after_resuming(sign, tmp_path):
    def run(*logs):
        count = kt.shared(0)
        scores = [None, 5, 6, 3, np.nan, 2.95, 4, 0]
        stop = EarlyStopping(patience=3, maximize=sign < 0, min_change=0.1, restore=count)
        history = fit(
            kt.function([], updates={count: count + 1}),
            [()],
            validate=lambda: sign * scores[count.get_value()],
            stop=stop,
            logs=logs,
            checkpoint=tmp_path / "run",
        )
        return len(history), count.get_value(), stop.best

    with pytest.raises(KeyboardInterrupt):
        run(Crash(5))
    assert run() == run() == (6, 3, 3 * sign)


def train(folder, *logs, **options):
    run = build()
    history = fit(
        run["step"],
        run["data"],
        logs=[CSVLog(folder / "log.csv"), *logs],
        checkpoint=folder / "run.safetensors",
        state={"model": run["model"]},
        **{"epochs": 3} | options,
    )
    return history, bits(run["step"]), (folder / "log.csv").read_text()


@pytest.mark.parametrize("options", [{}, {"every": 4}, {"save_every": 5}, {"save_every": 6}])
def test_a_resumed_run_has_the_same_reports_and_bits(tmp_path, options):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", Crash(12), **options)
    assert train(tmp_path / "broken", **options) == train(tmp_path / "alone", **options)


def test_a_finished_run_can_be_extended_and_its_model_loaded(tmp_path, capsys):
    train(tmp_path / "a", epochs=1)
    assert train(tmp_path / "a") == train(tmp_path / "b")
    printed = capsys.readouterr()
    assert not printed.out and "resuming after step 6\nstep 12  epoch 2  loss " in printed.err
    model = build()["model"]
    io.load(tmp_path / "a" / "run.safetensors", model=model)
    assert model.layers[4].bias.get_value().any()


def test_a_damaged_checkpoint_is_an_error_and_is_kept(tmp_path):
    *_, log = train(tmp_path, epochs=1)
    (tmp_path / "run.safetensors").write_bytes(b"damaged")
    with pytest.raises(DataError):
        train(tmp_path)
    assert (tmp_path / "run.safetensors").read_bytes() == b"damaged"
    assert (tmp_path / "log.csv").read_text() == log


def test_a_loss_that_is_not_finite_does_not_reach_the_checkpoint(tmp_path):
    x, total = kt.scalar("x"), kt.shared(0.0)
    step = kt.function([x], x, updates={total: total + x})
    with pytest.raises(NumericalError, match="nan at step 2"):
        fit(step, [1.0, np.nan], epochs=1, every=1, checkpoint=tmp_path / "c", state={"t": total})
    io.load(tmp_path / "c", t=total)
    assert total.get_value() == 1


@pytest.mark.parametrize("make", [kt.nn.Parameter, kt.shared])
def test_a_parameter_that_is_nan_does_not_reach_the_checkpoint(tmp_path, make):
    x, w = kt.scalar("x"), make(1.0, "w")
    loss = kt.sqrt(w * x)
    step = kt.function([x], loss, updates=kt.optim.SGD(0.5).updates(loss, [w]))
    with pytest.raises(NumericalError, match=r"<w.* has become NaN"):
        fit(step, [1.0, 0.0], epochs=1, every=1, checkpoint=tmp_path / "c", state={"w": w})
    io.load(tmp_path / "c", w=w)
    assert w.get_value() == 0.75


def test_state_may_not_overflow_but_may_stay_as_it_began(tmp_path):
    x, total, last = kt.scalar("x"), kt.shared(1.0, "total"), kt.shared(0.0)
    ring = kt.shared([np.nan] * 9)
    updates = {total: total * x, last: x * np.inf, ring: kt.roll(ring, 1)}
    step = kt.function([x], x, updates=updates)
    with np.errstate(over="ignore"), pytest.raises(NumericalError, match=r"total.* infinite"):
        fit(step, [1e30] * 2, epochs=1, every=1, checkpoint=tmp_path / "c", state={"t": total})
    io.load(tmp_path / "c", t=total)
    assert total.get_value() == np.float32(1e30)


def test_an_empty_batch_counts_for_nothing():
    batches = [FIVE, FIVE[:0]]
    assert evaluate(abs, batches) == fit(abs, batches, epochs=1)[0]["loss"] == 2


def test_a_spent_stop_is_refused():
    stop = EarlyStopping("loss", patience=1)
    assert len(fit(abs, [FIVE], stop=stop)) == 2
    with pytest.raises(ArgumentError, match="a new EarlyStopping"):
        fit(abs, [FIVE], stop=stop)


@pytest.mark.parametrize("item", [kt.optim.Adam(), {kt.shared(0.0): kt.constant(1.0)}])
def test_an_optimiser_is_saved_through_its_function(item, tmp_path):
    with pytest.raises(ArgumentError, match="compiled function"):
        io.save(tmp_path / "c", optimizer=item)
    with pytest.raises(ArgumentError, match="compiled function"):
        fit(abs, [FIVE], epochs=1, checkpoint=tmp_path / "c", state={"optimizer": item})


def test_a_csv_log_takes_new_columns_and_any_name(tmp_path):
    rows = [({"a": 1},), ({"a": 2, 'b,"é': 3},), ({"a": 4},)]
    fit(dict, rows, epochs=1, every=1, logs=[CSVLog(tmp_path / "log.csv")])
    with open(tmp_path / "log.csv", encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    assert column(table, "a") == ["1.0", "2.0", "4.0"] and column(table, 'b,"é') == ["", "3.0", ""]


def losses_in_tables(folder):
    tables = {x.name: csv.DictReader(x.read_text().splitlines()) for x in folder.glob("*.csv")}
    return {name: [float(row["loss"]) for row in table] for name, table in tables.items()}


@pytest.mark.parametrize("second", [[1.0], [123.5], [123.5, 2.0, 3.0, 4.0]])
@pytest.mark.parametrize("reused", [False, True])
def test_a_second_fit_does_not_erase_the_first_log(tmp_path, second, reused):
    log = CSVLog(tmp_path / "log.csv")
    fit(abs, [123.5] * 3, epochs=1, every=1, logs=[log])
    fit(abs, second, epochs=1, every=1, logs=[log if reused else CSVLog(log.path)])
    assert losses_in_tables(tmp_path) == {"log.1.csv": [123.5] * 3, "log.csv": second}


def test_resuming_keeps_the_log_of_a_run_in_between_and_copies_nothing_else(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, Crash(12))
    history, *_ = train(tmp_path)
    assert losses_in_tables(tmp_path) == {"log.csv": column(history, "loss")}
    fit(abs, [7.0], epochs=1, logs=[CSVLog(tmp_path / "log.csv")])
    history, *_ = train(tmp_path, epochs=4)
    tables = losses_in_tables(tmp_path)
    assert tables["log.2.csv"] == [7] and tables["log.csv"] == column(history, "loss")


def test_a_csv_log_without_fit_keeps_another_file_too(tmp_path):
    (tmp_path / "log.csv").write_text("loss\n9\n")
    log = CSVLog(tmp_path / "log.csv")
    log.write({"loss": 1}), log.write({"loss": 2}), log.write({"loss": 3, "more": 0})
    assert losses_in_tables(tmp_path) == {"log.1.csv": [9], "log.csv": [1, 2, 3]}


@pytest.mark.posix
def test_a_csv_log_goes_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        fit(abs, [2.0], epochs=2, logs=[CSVLog(pipe)])
        assert reader.read().split() == ["step,epoch,loss", "1,1,2.0", "2,2,2.0"]
    assert pipe.is_fifo()


def shown_by_tensorboard(folder):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    data, shown = b"".join(x.read_bytes() for x in sorted(folder.glob("events*"))), []
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event, data = events.Event.FromString(data[12 : 12 + length]), data[16 + length :]
        if event.session_log.status == events.SessionLog.START:
            shown = [pair for pair in shown if pair[0] < event.step]
        shown += [(event.step, x.simple_value) for x in event.summary.value if x.tag == "loss"]
    return shown


def test_tensorboard_shows_each_step_of_a_resumed_run_once(tmp_path):
    pytest.importorskip("tensorboardX")
    board = tmp_path / "board"
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, TensorBoardLog(board), Crash(12))
    history, *_ = train(tmp_path, TensorBoardLog(board))
    assert shown_by_tensorboard(board) == [(x["step"], np.float32(x["loss"])) for x in history]
    assert all(x.is_file() for x in board.iterdir())


def test_tensorboard_still_shows_an_earlier_run(tmp_path):
    pytest.importorskip("tensorboardX")
    for second in 2.0, 3.0:
        fit(abs, [1.0, second], epochs=1, every=1, logs=[TensorBoardLog(tmp_path)])
    assert shown_by_tensorboard(tmp_path / "earlier.1") == [(1, 1), (2, 2)]
    assert shown_by_tensorboard(tmp_path) == [(1, 1), (2, 3)]


def test_the_bar_on_a_terminal_and_silence_on_request(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    fit(np.mean, Batches(FIVE, 2), epochs=1, progress=False)
    assert capsys.readouterr() == ("", "")
    fit(lambda x: {"[/bold]": x}, Batches(FIVE, 2), epochs=1)
    printed = capsys.readouterr().err
    assert "100%" in printed and "step 3  epoch 1  [/bold] 2" in printed


@pytest.mark.parametrize(
    "options, message",
    [
        ({"epochs": None}, "never end"),
        ({"epochs": 0}, "epochs must"),
        ({"batches": []}, "no batches"),
        ({"batches": (FIVE, FIVE)}, r"Batches\(arrays, size\)"),
        ({"batches": iter([FIVE]), "epochs": 2}, "only once"),
        ({"step": lambda x: [1, 2]}, "dict of metrics"),
        ({"step": lambda x: {"epoch": 2}}, "two columns"),
        ({"validate": [FIVE]}, "must be a function"),
        ({"step": kt.scalar()}, "step must be a function"),
        ({"stop": 3}, "must be an EarlyStopping"),
        ({"checkpoint": "c", "state": [kt.shared(0.0)]}, "must be a dict"),
        ({"logs": ["log.csv"]}, "CSVLog"),
        ({"stop": EarlyStopping()}, "cannot stop by 'val_loss'.*'loss'"),
        ({"save_every": 2}, "need the path"),
        ({"checkpoint": "c", "state": {"w": kt.shared(0.0)}}, "cannot see into"),
        ({"checkpoint": "c", "state": {"w": FIVE}}, "plain value"),
        ({"checkpoint": "c", "state": {"data": kt.shared(0.0)}}, "another key"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ArgumentError, match=message):
        fit(**{"step": np.mean, "batches": [FIVE], "epochs": 1} | options)


def test_early_stopping_on_a_function_saves_no_data_set(tmp_path):
    private, path = np.float32([123.25, 456.5, 789.75]), tmp_path / "run.safetensors"

    def run(epochs):
        data, w, scale = kt.shared(private, "data"), kt.shared(0.0, "w"), kt.scalar()
        step = kt.function([scale], w * scale + 0 * data.sum(), updates={w: w + 1})
        stop = EarlyStopping("loss", patience=9, restore=step)
        fit(step, [1.0], epochs=epochs, stop=stop, checkpoint=path, progress=False)
        return w.get_value(), data.get_value().tolist()

    assert run(2) == run(4) == (1, private.tolist())
    assert private.tobytes() not in path.read_bytes()
