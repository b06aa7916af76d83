"""Data sources, their iterators and caches, and downloads."""

import functools
import gc
import http.server
import threading

import nnabla.monitor as M
import nnabla.utils.data_iterator as D
import numpy as np
import pytest
from nnabla.config import nnabla_config
from nnabla.utils import image_utils as images
from nnabla.utils.data_iterator import data_iterator, data_iterator_simple
from nnabla.utils.data_source import DataSource
from nnabla.utils.data_source_implements import CsvDataSource, SimpleDataSource
from nnabla.utils.data_source_loader import download, get_data_home
from numpy.testing import assert_allclose

from kroton.errors import DataError, ShapeError
from nnabla_support import close

PICTURE = np.random.RandomState(0).randint(256, size=(4, 6, 3)).astype(np.uint8)


def numbers(size=6, **options):
    return SimpleDataSource(lambda i: (np.array(i),), size, **options)


def drawn(iterator, count):
    with iterator:
        return "".join(str(n) for _ in range(count) for n in iterator.next()[0])


@pytest.fixture(params=[".npy", ".h5"])
def small_cache_files(request, monkeypatch):
    monkeypatch.setitem(nnabla_config["DATA_ITERATOR"], "data_source_file_cache_size", "4")
    monkeypatch.setitem(nnabla_config["DATA_ITERATOR"], "cache_file_format", request.param)


# What NNabla 1.39 draws, without and with each cache.
ORDERS = {
    (False, False): "541320543250312450314130",
    (False, True): "025341351420024513204135",
    (True, False): "541320541320024315423105",
    (True, True): "541320541320024315423105",
}


@pytest.mark.parametrize("memory, file", ORDERS)
def test_seeded_orders_are_the_originals(small_cache_files, memory, file):
    iterator = D.data_iterator(numbers(shuffle=True), 4, None, True, memory, file)
    assert drawn(iterator, 6) == ORDERS[memory, file]


def test_epochs_callbacks_and_stopping():
    events = []
    iterator = D.data_iterator(numbers(), 4, epoch_end_callbacks=[events.append])
    iterator.register_epoch_begin_callback(lambda epoch: events.append(-epoch))
    assert drawn(iterator, 3) == "012345012345"
    assert (iterator.epoch, events) == (2, [0, -1, 1, -2])
    assert len(list(D.data_iterator(numbers(7), 2, stop_exhausted=True))) == 3


@pytest.mark.parametrize("memory", [False, True])
def test_slices_and_concatenations(memory):
    whole = D.data_iterator(numbers(7), 2, with_memory_cache=memory)
    parts = [whole.slice(None, 2, i) for i in (1, 0)]
    assert [drawn(part, 4) for part in parts] == ["34563456", "01230123"]
    joined = D.data_iterator_concat_datasets([numbers(2), numbers(3)], 5, with_memory_cache=memory)
    assert drawn(joined, 1) == "01012"


def test_a_failure_in_the_background_reaches_the_caller():
    iterator = D.data_iterator_simple(lambda i: (1 // (2 - int(i)),), 4, 2)
    iterator.next()
    with pytest.raises(ZeroDivisionError):
        iterator.next()
    with pytest.raises(ShapeError, match="'x0' differ in shape"):
        D.data_iterator_simple(lambda i: (np.ones(i),), 4, 2).next()


def test_a_cache_is_read_again_and_damage_is_named(small_cache_files, tmp_path):
    source = SimpleDataSource(lambda i: (np.uint8([51 * i]), float(i)), 6)
    D.data_iterator(source, 6, with_file_cache=True, cache_dir=str(tmp_path)).close()
    x, y = D.data_iterator_cache(str(tmp_path), 6).next()
    assert_allclose(x[:, 0], y / 5, 1e-6)
    last = max(tmp_path.glob("cache_0*"))
    last.write_bytes(last.read_bytes()[:150])
    with pytest.raises(DataError, match=f"{last.name} is damaged"):
        D.data_iterator_cache(str(tmp_path), 6).next()


def test_a_temporary_cache_is_removed(tmp_path, monkeypatch):
    settings = nnabla_config["DATA_ITERATOR"]
    monkeypatch.setitem(settings, "data_source_file_cache_location", str(tmp_path))
    with D.data_iterator(numbers(), 2, with_file_cache=True):
        gc.collect()
        assert len(list(tmp_path.iterdir())) == 1
    assert not list(tmp_path.iterdir())


TABLE = "x:image,#note,v__0,v__1,y\né.png,first,1,2,3\né.png,second,4,5,6\n"


@pytest.mark.parametrize(
    "text",
    [TABLE, "\ufeff" + TABLE, TABLE.replace("\n", "\r\n"), TABLE.replace("\n", "\r"), TABLE + "\n"],
)
def test_a_table_of_numbers_and_files(tmp_path, text):
    images.imsave(tmp_path / "é.png", PICTURE)
    (tmp_path / "set.csv").write_bytes(text.encode())
    with D.data_iterator_csv_dataset(str(tmp_path / "set.csv"), 2) as iterator:
        x, v, y = iterator.next()
    assert iterator.variables == ("x", "v", "y")
    assert_allclose(x[1], PICTURE.transpose(2, 0, 1) / 255)
    assert (v.tolist(), y.tolist()) == ([[1, 2], [4, 5]], [[3], [6]])


@pytest.mark.parametrize(
    "data, cause",
    [
        (TABLE.encode("utf-16"), "UTF-8"),
        (TABLE.encode("latin-1"), "UTF-8"),
        (b"x,y\n1\n", "row 2"),
        (b"x;y\n1;2\n", "commas"),
        (b"", "empty"),
    ],
)
def test_a_faulty_table_names_its_fault(tmp_path, data, cause):
    (tmp_path / "set.csv").write_bytes(data)
    with pytest.raises(DataError, match=cause):
        CsvDataSource(str(tmp_path / "set.csv")).next()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "4" if self.path == "/whole" else "40")
        self.end_headers()
        self.wfile.write(b"data")

    def log_message(self, *args):
        pass


def test_a_download_is_kept_and_a_broken_one_leaves_nothing(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=functools.partial(server.serve_forever, 0.01)).start()
        try:
            assert download(f"{address}/whole", open_file=False) is None
            with pytest.raises(DataError, match="4 of 40 bytes"):
                download(f"{address}/cut")
        finally:
            server.shutdown()
    with download((tmp_path / "absent" / "whole").as_uri()) as file:
        assert file.read() == b"data"
    assert get_data_home() == str(tmp_path / "nnabla_data")
    assert [path.name for path in (tmp_path / "nnabla_data").iterdir()] == ["whole"]


def cached(directory, load):
    options = {"use_thread": False, "with_file_cache": True, "cache_dir": directory}
    return D.data_iterator_simple(lambda i: (np.array(load(i)),), 8, 8, **options)


@pytest.mark.usefixtures("small_cache_files")
def test_a_source_that_fails_leaves_the_earlier_cache_whole(tmp_path):
    cached(tmp_path, lambda i: i)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ZeroDivisionError):
        cached(tmp_path, lambda i: 100 // int(i - 6))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.usefixtures("small_cache_files")
def test_an_iterator_never_gives_the_examples_of_another(tmp_path):
    first, twin = cached(tmp_path, lambda i: i), cached(tmp_path, lambda i: i)
    assert drawn(first, 1) == "01234567"
    cached(tmp_path, lambda i: -i)
    with pytest.raises(DataError, match="a cache_dir of its own"):
        twin.next()


def test_no_row_or_column_of_a_table_is_dropped(tmp_path):
    path = tmp_path / "set.csv"
    path.write_text("x,y\n1,2\n\n3,4\n,\n")
    assert CsvDataSource(str(path)).size == 2
    for text, cause in (("x,y\n,\n3,4\n", "neither a number"), ("x,x\n1,2\n", "several columns")):
        path.write_text(text)
        with pytest.raises(DataError, match=cause):
            CsvDataSource(str(path)).next()


def test_a_mask_is_never_dropped(tmp_path):
    masked = np.ma.masked_equal(PICTURE, PICTURE[0, 0, 0])
    for take in (
        lambda: D.data_iterator_simple(lambda i: (masked,), 2, 2).next(),
        lambda: M.MonitorSeries("loss").add(0, masked),
        lambda: images.imsave(tmp_path / "a.png", masked),
    ):
        with pytest.raises(TypeError, match="mask"):
            take()


def test_data_iterator_in_order_and_shuffled():
    it = data_iterator_simple(
        lambda i: (np.full(2, i, np.float32), np.array([-i])), 5, 2, with_file_cache=False
    )
    with it:
        assert (it.size, it.batch_size) == (5, 2)
        batches = [it.next() for _ in range(4)]
    assert [b[0].shape for b in batches] == [(2, 2)] * 4
    close(np.concatenate([b[1] for b in batches])[:, 0], [0, -1, -2, -3, -4, 0, -1, -2])

    it = data_iterator_simple(
        lambda i: (np.array([i]), np.array([i * i])),
        12,
        4,
        shuffle=True,
        rng=np.random.RandomState(0),
        with_file_cache=False,
    )
    with it:
        batches = [it.next() for _ in range(6)]
    index, square = (np.concatenate(column).reshape(2, 12) for column in zip(*batches, strict=True))
    close(square, index**2)
    close(np.sort(index), [np.arange(12)] * 2)
    assert not np.array_equal(index[0], index[1])


def test_data_iterator_over_a_user_defined_source():
    class Squares(DataSource):
        def __init__(self):
            super().__init__(shuffle=False)
            self._size, self._variables = 3, ("x", "y")
            self.reset()

        def _get_data(self, position):
            return np.array([position]), np.array([position**2])

        def reset(self):
            super().reset()

    with data_iterator(Squares(), 2, with_memory_cache=False, with_file_cache=False) as it:
        assert (it.size, tuple(it.variables)) == (3, ("x", "y"))
        close(np.concatenate([it.next()[1] for _ in range(3)])[:, 0], [0, 1, 4, 0, 1, 4])
