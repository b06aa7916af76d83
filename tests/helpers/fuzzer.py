"""Compare native code with the reference back end on random programs: `make fuzz`."""

import argparse
import faulthandler
import random
import secrets
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from functools import partial
from unittest import mock

import numpy as np

import kroton as kt
from fuzz_oracle import assert_right
from kroton.core.evaluation import evaluate, run_node
from kroton.core.traversal import toposort
from kroton.errors import BoundsError, ShapeError
from kroton.ops.gather import Gather, Scatter
from kroton.transforms.control.scan_op import Scan
from random_graphs import IMAGES, SIGNALS, Program, eager_threads, eager_winograd

BATCH = 50


def may_differ_in_checks(computation, given):
    """Whether a loop meets empty tensors, which is where the two back ends check other things.

    Native code checks sizes even if no step runs, and nothing of a carry that no result needs.
    """
    loops = [node for node in toposort(computation.results) if isinstance(node.op, Scan)]
    return bool(loops) and any(0 in value.shape for value in given.values())


def shaped_alike_if_empty(found, plain):
    """If no step runs, the reference guesses a size that depends on a step's values."""
    are_empty = found.size == plain.size == 0 and found.ndim == plain.ndim
    return found.reshape(plain.shape) if are_empty else found


def past_bad_indices(reference, filler):
    """Run it with `filler` for whatever is read or written through an index out of range."""

    def run(node, values, impl=None):
        try:
            return run_node(node, values, impl)
        except BoundsError:
            if not isinstance(node.op, Gather | Scatter):
                raise
        x, *indices = values
        shape = x.shape
        if isinstance(node.op, Gather):
            shape = np.broadcast(*indices).shape + shape[len(indices) :]
        return [np.full(shape, filler).astype(x.dtype)]

    with mock.patch("kroton.core.evaluation.run_node", run):
        return reference()


def needs_no_bad_index(reference):
    """Whether the results ignore what such indices touch. Then the work and its checks may go."""
    try:
        first, *others = (past_bad_indices(reference, filler) for filler in (0, 1, -3, 50))
        for other in others:
            np.testing.assert_equal(other, first)
    except (AssertionError, BoundsError, ShapeError):
        return False
    return True


def check_call(native, arguments, shared, updated):
    computation, before = native.computation, [x.get_value() for x in shared]
    given = dict(zip(computation.inputs, map(np.array, arguments), strict=True))
    given.update(zip(shared, before, strict=True))

    def reference():
        return [np.asarray(value) for value in evaluate(computation.results, given)]

    try:
        plain = reference()
    except (BoundsError, ShapeError) as error:
        plain, refusal = None, error
    try:
        found = native(*arguments) + [x.get_value() for x in shared if updated]
    except (BoundsError, ShapeError):
        if plain is not None and not may_differ_in_checks(computation, given):
            raise
        for x, value in zip(shared, before, strict=True):
            np.testing.assert_array_equal(x.get_value(), value)
    else:
        if plain is not None:
            if may_differ_in_checks(computation, given):
                found = list(map(shaped_alike_if_empty, found, plain))
            assert_right(found, plain, reference)
        elif not (may_differ_in_checks(computation, given) or needs_no_bad_index(reference)):
            raise AssertionError(f"only the reference raises: {refusal}")
    for x, argument in zip(computation.inputs, arguments, strict=True):
        np.testing.assert_array_equal(argument, given[x])


def compare(seed, scale=None):
    """Some calls of one random program, with other sizes each time."""
    rng = random.Random(-seed)
    settings = {
        "num_threads": rng.choice([1, 2, 5, 16]),
        "vectors": rng.choice(["avx512", "avx2", "neon"]),
        "winograd": rng.random() < 0.8,
        "check_memory": rng.choice(["off", "off", "end", "start"]),
    }
    try:
        program = Program(seed, scale)
        outputs, updates = program.results()
    except ShapeError:  # A window is larger than a shared variable, say.
        return compare(seed + (1 << 40), scale)
    inputs = [item.x for item in program.inputs]
    eager = eager_threads() if rng.random() < 0.7 else nullcontext()
    with kt.config.change(**settings), eager, eager_winograd(overlaps=seed % 2 == 1):
        only_reads = rng.random() < 0.3  # Then what is prepared from the weights is kept.
        native = kt.function(
            inputs, outputs, updates={} if only_reads else updates, on_unused_input="ignore"
        )
        for call in range(4 if only_reads else 2):
            for x in updates if call == 3 else ():
                x.set_value(np.flip(x.get_value()))
            check_call(native, program.arguments(), list(updates), updated=not only_reads)


def run_batch(seeds, scale):
    faulthandler.enable()
    kt.config.verify = True
    failures = []
    for seed in seeds:
        try:
            compare(seed, scale or (SIGNALS if seed % 16 == 0 else None))
        except Exception as error:
            failures.append(f"seed {seed}: {type(error).__name__}: {error}")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=secrets.randbelow(1 << 32), help="seed")
    parser.add_argument("--jobs", type=int, default=kt.config.num_threads)
    parser.add_argument("--images", action="store_true", help="only graphs that convolve images")
    options = parser.parse_args()
    run = partial(run_batch, scale=IMAGES if options.images else None)
    seeds, start = range(options.first, options.first + options.graphs), time.monotonic()
    print(f"seeds {seeds[0]} to {seeds[-1]}", flush=True)
    batches = [seeds[i : i + BATCH] for i in range(0, len(seeds), BATCH)]
    failed = done = 0
    with ProcessPoolExecutor(options.jobs) as pool:
        try:
            for batch, failures in zip(batches, pool.map(run, batches), strict=True):
                failed, done = failed + len(failures), done + len(batch)
                for line in failures + [f"{done} done"] * (done % 1000 == 0):
                    print(line, flush=True)
        except BrokenProcessPool:
            sys.exit(f"a crash, at seed {seeds[done]} or soon after")
    print(f"{done} graphs, {failed} mismatches, {time.monotonic() - start:.0f} s")
    sys.exit(bool(failed))
