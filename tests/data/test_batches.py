"""Shuffling, padding, buckets, prefetching, and every kind of source."""

import itertools
import pickle
import threading
import time
from collections import namedtuple

import numpy as np
import pytest
import scipy.sparse

from folders import FIXTURES
from kroton import distributed, io
from kroton.data import Batches, pad, prefetch
from kroton.errors import ArgumentError, DataError, ShapeError
from kroton.train import fit

NUMBERS = np.arange(23)
WORDS = [[n + 1] * (n * 7 % 11 + 1) for n in range(50)]
SOURCES = {
    "array": lambda: NUMBERS,
    "list": NUMBERS.tolist,
    "range": lambda: range(23),
    "set": lambda: set(range(23)),
    "function": lambda: lambda: iter(range(23)),
}


def lists(batches):
    return [batch.tolist() for batch in batches]


def flat(batches):
    return [item for batch in lists(batches) for item in batch]


@pytest.mark.parametrize("kind", SOURCES)
def test_each_epoch_has_every_example_once_in_an_order_of_its_own(kind):
    batches, twin, other = (Batches(SOURCES[kind](), 5, shuffle=True, seed=s) for s in (1, 1, 2))
    first, second = flat(batches), flat(batches)
    assert sorted(first) == sorted(second) == NUMBERS.tolist()
    assert [flat(twin), flat(twin)] == [first, second]
    assert first != second and first != flat(other)
    assert (batches.epoch, batches.position) == (2, 0)


def test_the_order_is_fixed_for_ever_since_checkpoints_hold_only_a_position():
    assert flat(Batches(range(8), 3, shuffle=True, seed=5)) == [1, 4, 2, 3, 7, 5, 6, 0]


@pytest.mark.parametrize("count, drop_last, sizes", [(7, 0, [3, 3, 1]), (7, 1, [3, 3]), (0, 0, [])])
def test_sizes(count, drop_last, sizes):
    batches = Batches(np.zeros((count, 2)), 3, drop_last=drop_last)
    assert [len(batch) for batch in batches] == sizes and len(batches) == len(sizes)


def test_columns_stay_in_step_and_keep_their_nesting():
    pair = namedtuple("pair", "x y")
    columns = {"both": pair(NUMBERS, (2 * NUMBERS).tolist()), "text": list(map(str, NUMBERS))}
    for batch in Batches(columns, 4, shuffle=True):
        assert (2 * batch["both"].x == batch["both"].y).all()
        assert batch["text"].tolist() == list(map(str, batch["both"].x))


def test_python_floats_become_float32_and_arrays_keep_their_dtypes():
    examples = [(0.5, [1.0, 2.0], 3, np.float64(1), np.zeros(2, "uint8"), [np.zeros(2)])] * 2
    (batch,) = Batches(examples, 2)
    assert [x.dtype for x in batch] == ["f4", "f4", "i8", "f8", "u1", "f8"]


def test_a_memory_map_gives_plain_arrays(tmp_path):
    rows = np.arange(40, dtype="float32").reshape(10, 4)
    np.save(tmp_path / "rows.npy", rows)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    for x, places in Batches((mapped, np.arange(10)), 3, shuffle=True):
        assert type(x) is np.ndarray and (x == rows[places]).all()


def test_only_the_rows_of_a_batch_are_read():
    class Squares:
        def __init__(self):
            self.read = []

        def __len__(self):
            return 1000

        def __getitem__(self, row):
            self.read.append(row)
            return row, row * row

    source = Squares()
    rows, squares = next(iter(Batches(source, 4, shuffle=True)))
    assert source.read == rows.tolist() and (squares == rows**2).all()


def test_a_pandas_column_is_read_by_position():
    series = pytest.importorskip("pandas").Series([5, 6, 7], index=[2, 1, 0])
    assert lists(Batches(series, 3)) == [[5, 6, 7]]


def test_pad():
    assert pad([np.ones((1, 2)), np.ones((2, 1)), []], 7).tolist() == [
        [[1, 1], [7, 7]],
        [[1, 7], [1, 7]],
        [[7, 7], [7, 7]],
    ]
    assert pad([[], [1]]).dtype == "int64" and pad([[], []]).shape == (2, 0)


def test_each_field_has_its_own_padding():
    examples = [([1, 2], [3], 0), ([4], [5, 6], 1)]
    for source in examples, tuple(map(list, zip(*examples, strict=True))), iter(examples):
        (batch,) = Batches(source, 2, pad=(0, -1, None))
        assert lists(batch) == [[[1, 2], [4, 0]], [[3, -1], [5, 6]], [0, 1]]


@pytest.mark.parametrize("source", [WORDS, lambda: iter(WORDS)], ids=["table", "stream"])
def test_buckets_need_less_padding_and_lose_nothing(source):
    plain = list(Batches(source, 5, shuffle=True, pad=0))
    bucketed = list(Batches(source, 5, shuffle=True, pad=0, bucket_by=len))
    assert sorted([n for n in row if n] for row in flat(bucketed)) == WORDS
    assert sum((x == 0).sum() for x in bucketed) < sum((x == 0).sum() for x in plain) / 4
    widths = [x.shape[1] for x in bucketed]
    assert widths != sorted(widths)


def test_dropping_the_last_bucket_does_not_always_drop_the_longest():
    batches = Batches([[1], [1, 1], [1, 1, 1]], 2, shuffle=True, pad=0, bucket_by=len, drop_last=1)
    assert 3 in {batch.shape[1] for _ in range(10) for batch in batches}


@pytest.mark.parametrize("ahead", [0, 3])
@pytest.mark.parametrize("taken", [0, 2, 5, 7])
@pytest.mark.parametrize("kind", SOURCES)
def test_a_saved_position_gives_the_rest(kind, taken, ahead):
    def made():
        options = {"shuffle": True, "pool": 2, "prefetch": ahead}
        return Batches(SOURCES[kind](), 5, transform=lambda x, rng: x + rng.random(), **options)

    def next_ones(batches, count):
        return lists(itertools.islice((x for _ in range(9) for x in batches), count))

    expected, first, second = next_ones(made(), 12), made(), made()
    before = next_ones(first, taken)
    second.set_state(first.get_state())
    assert before + next_ones(second, 12 - taken) == expected
    assert next_ones(first, 2) == expected[-(-taken // 5) * 5 :][:2]  # The next whole epoch.


def shuffled(kind="array", **options):
    return Batches(SOURCES[kind](), 5, shuffle=True, **options)


def epochs(count, kind="array"):
    batches = shuffled(kind)
    return [lists(batches) for _ in range(count)]


def test_peeking_at_a_batch_loses_no_examples():
    batches = Batches(np.arange(10), 4)
    next(iter(batches))
    assert np.concatenate(list(batches)).tolist() == list(range(10))


@pytest.mark.parametrize("ahead", [0, 2])
@pytest.mark.parametrize("kind", SOURCES)
def test_each_loop_is_a_whole_epoch_of_its_own(kind, ahead):
    batches, expected = shuffled(kind, prefetch=ahead), epochs(12, kind)
    assert lists(itertools.islice(batches, 2)) == expected[0][:2]
    assert lists(batches) == expected[1]
    assert [lists(side) for side in zip(*zip(batches, batches), strict=True)] == expected[2:4]  # noqa: B905
    nested = [(batch.tolist(), lists(batches)) for batch in batches]
    assert nested == list(zip(expected[4], expected[5:10], strict=True))
    assert lists(batches) == expected[10]


def test_a_restored_position_serves_one_loop():
    batches, expected = shuffled(), epochs(3)
    batches.set_state(batches.get_state() | {"position": 2})
    assert next(iter(batches)).tolist() == expected[0][2]
    assert lists(batches) == expected[1]
    batches.epoch, batches.position = 0, 4
    assert [lists(batches), lists(batches)] == [expected[0][4:], expected[1]]


@pytest.mark.parametrize("inner", [list, lambda batches: next(iter(batches))])
def test_a_position_saved_after_an_inner_loop_is_that_of_the_outer(inner):
    batches, twin = shuffled(), shuffled()
    outer = iter(batches)
    next(outer), next(outer), inner(batches)
    twin.set_state(batches.get_state())
    assert lists(twin) == lists(outer) == epochs(1)[0][2:]
    assert lists(twin) == lists(batches) == epochs(3)[2]


def test_an_iterator_that_was_kept_after_a_peek_is_not_the_position():
    batches = shuffled()
    kept = iter(batches)
    next(kept), list(batches)
    assert (batches.epoch, batches.position) == (2, 0)


def test_a_loop_follows_a_position_that_its_body_restores():
    batches = shuffled()
    loop, state = iter(batches), batches.get_state()
    next(loop), next(loop)
    batches.set_state(state)
    assert lists(loop) == epochs(1)[0]


def test_fit_takes_whole_epochs_whatever_other_loops_do():
    batches, seen = shuffled(), []
    next(iter(batches))
    options = {"every": 1, "validate": lambda: len(list(batches)), "progress": False}
    fit(lambda x: seen.extend(x.tolist()), batches, epochs=2, **options)
    assert sorted(seen[:23]) == sorted(seen[23:]) == NUMBERS.tolist()


def test_a_pickle_resumes_where_it_was_made():
    batches = shuffled(prefetch=1)
    loop = iter(batches)
    next(loop)
    twin = pickle.loads(pickle.dumps(batches))
    assert [lists(twin), lists(twin)] == [lists(loop), lists(batches)]


def test_positions_in_the_first_format_resume():
    """Both files hold `shuffled()` at the third batch of its second epoch."""
    loaded, expected = shuffled(), epochs(3)
    io.load(FIXTURES / "batches_v1.safetensors", data=loaded)
    for batches in loaded, pickle.loads((FIXTURES / "batches_v1.pkl").read_bytes()):
        assert [lists(batches), lists(batches)] == [expected[1][2:], expected[2]]


def test_the_threads_of_two_loops_never_read_the_source_at_once():
    class File:
        def __len__(self):
            return 12

        def __getitem__(self, row):
            self.place = row
            time.sleep(0.001)
            return row, self.place

    batches = Batches(File(), 2, shuffle=True, prefetch=2)
    for pair in zip(batches, batches, strict=True):
        assert all((rows == read).all() for rows, read in pair)


MASKED = np.ma.masked_equal(np.float32([[1, -9999, 3]]), -9999)


@pytest.mark.parametrize("padding", [None, 0])
@pytest.mark.parametrize(
    "source",
    [
        [(row, 0) for row in MASKED],
        list(MASKED),
        list(MASKED[0]),
        [list(MASKED[0])],
        [[[MASKED[0]]]],
        {"x": list(MASKED)},
        lambda: iter(MASKED),
    ],
)
def test_examples_never_lose_their_masks(source, padding):
    with pytest.raises(ArgumentError, match="mask would be lost"):
        list(Batches(source, 3, pad=padding))


def test_examples_in_which_nothing_is_masked_pass():
    assert lists(Batches(list(MASKED[:, ::2]), 1)) == [[[1, 3]]]


@pytest.mark.parametrize("source, size", [(NUMBERS, 5), (list(NUMBERS), 5), ([NUMBERS] * 5, None)])
def test_a_loop_that_stops_at_the_last_batch_leaves_no_empty_epoch(source, size):
    a, b = Batches(source, size), Batches(source, size, prefetch=1)
    assert [len(list(zip(a, b, strict=False))) for _ in range(3)] == [5, 5, 5]
    assert (b.epoch, b.position) == (3, 0)
    b.set_state(b.get_state() | {"position": 5})
    assert len(list(b)) == 5


def test_integers_among_python_floats_become_float32():
    mixed = [1, 2.5, 3, 4]
    assert [batch.dtype for batch in Batches(mixed, 2)] == ["float32"] * 2
    assert next(iter(Batches(iter(mixed), 2))).dtype == pad([[1, 2], [0.5]]).dtype == "float32"


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_a_sparse_column_is_cut_by_rows(kind):
    table = np.tril(np.ones((5, 5)))
    columns = kind(table), np.arange(5)
    batches = list(Batches(columns, 2, shuffle=True, bucket_by=lambda row: row[0].nnz))
    assert sorted(rows.tolist() for _, rows in batches) == [[0, 1], [2, 3], [4]]
    assert all(x.format == "csr" and (x.toarray() == table[rows]).all() for x, rows in batches)
    assert [x.shape[0] for x in Batches(kind(table), 3)] == [3, 2]


def test_a_position_in_another_order_is_refused():
    with pytest.raises(DataError, match="had size=4, and now have 5"):
        Batches(NUMBERS, 5).set_state(Batches(NUMBERS, 4).get_state())


def test_an_endless_iterator_loses_nothing_between_loops():
    batches = Batches(itertools.count(), 2, prefetch=3)
    assert [next(iter(batches)).tolist() for _ in range(3)] == [[0, 1], [2, 3], [4, 5]]


def test_a_spent_iterator_is_an_error_and_not_an_empty_epoch():
    batches = Batches(iter(range(3)), 2)
    assert lists(batches) == [[0, 1], [2]]
    with pytest.raises(ArgumentError, match="only once"):
        list(batches)


@pytest.mark.parametrize("ahead", [0, 2])
def test_an_error_comes_in_its_place_and_does_not_end_the_epoch(ahead):
    batches = Batches([1, 0], 1, transform=lambda x, rng: 1 // int(x[0]), prefetch=ahead)
    assert next(iter(batches)) == 1
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            list(batches)


def test_prefetching_runs_just_so_far_ahead_and_ends_when_dropped():
    made, threads, third = [], [], threading.Event()

    def note(batch, rng):
        made.append(batch)
        threads.append(threading.current_thread())
        if len(made) == 3:
            third.set()

    batches = Batches(NUMBERS, 1, transform=note, prefetch=2)
    loop = iter(batches)
    next(loop)
    assert third.wait(60)
    del loop
    threads[0].join(60)
    assert not threads[0].is_alive() and len(made) == 3


@pytest.mark.parametrize("source, padding", [(NUMBERS, None), (WORDS[:23], 0)])
def test_ranks_share_the_global_batch(source, padding, monkeypatch):
    def made(rank, ranks, size=8, **options):
        monkeypatch.setattr(distributed, "rank", lambda: rank)
        monkeypatch.setattr(distributed, "size", lambda: ranks)
        return lists(Batches(source, size, shuffle=True, pad=padding, **options))

    whole, (*first, first_last), (*second, second_last) = made(0, 1), made(0, 2), made(1, 2)
    assert [a + b for a, b in zip(first, second, strict=True)] == whole[:-1]
    assert first_last == second_last == whole[-1]
    assert made(1, 2, shard=False) == whole
    with pytest.raises(ArgumentError, match="multiple of 3"):
        made(0, 3)


@pytest.mark.parametrize(
    "mistake, error, message",
    [
        (lambda: Batches(NUMBERS, 0), ArgumentError, "at least 1"),
        (lambda: Batches(NUMBERS, 2.5), ArgumentError, "whole number"),
        (lambda: Batches(NUMBERS, 2, seed=None), ArgumentError, "seed"),
        (lambda: Batches(np.ma.masked_less(NUMBERS, 3), 2), ArgumentError, "lose the mask"),
        (lambda: Batches(5, 2), ArgumentError, "from a int"),
        (lambda: Batches("data.npy", 2), ArgumentError, "not a str"),
        (lambda: Batches((NUMBERS, NUMBERS[1:]), 2), ShapeError, r"\[22, 23\]"),
        (lambda: Batches([NUMBERS], None, shuffle=True), ArgumentError, "need the size"),
        (lambda: len(Batches(iter([]), 2)), ArgumentError, "no length"),
        (lambda: list(Batches({"w": WORDS}, 2)), ShapeError, r"\['w'\] differ in shape.*`pad`"),
        (lambda: list(Batches([np.eye(3), np.ones(3)], 2)), ShapeError, "columns.*tuple"),
        (lambda: list(Batches([(1, 2), (1,)], 2)), ArgumentError, "fields"),
        (lambda: list(Batches([(1, 2)], 2, pad=(0,))), ArgumentError, "pad has the fields"),
        (lambda: pad([np.uint8([1]), np.uint8([1, 2])], -1), ArgumentError, "cannot hold"),
        (lambda: pad([[1.0], []], np.ma.masked), ArgumentError, "mask would be lost"),
        (lambda: pad([[1], [[1]]]), ShapeError, "ranks"),
        (lambda: prefetch([], 0), ArgumentError, "at least 1"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
