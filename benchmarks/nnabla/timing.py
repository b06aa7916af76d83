"""What the scripts of both doors share: timing one of them, and printing the result as JSON."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Mapping

Step = Callable[[int], float]  # Trains on one batch, and gives the loss.
COMPARED_STEPS = 5
EARLY_STEPS = 50  # Compilation that a first step puts off falls among these.


def measure(script: Callable[[], Step], seconds: float) -> dict:
    started = time.perf_counter()
    step = script()
    losses = [step(0)]
    first = time.perf_counter() - started
    losses += [step(i) for i in range(1, EARLY_STEPS)]
    early = time.perf_counter() - started
    rounds, ends = [], time.perf_counter() + seconds
    while len(rounds) < 3 or time.perf_counter() < ends:
        wall, cpu = time.perf_counter(), time.process_time()
        for i in range(3):
            step(3 * len(rounds) + i)
        rounds.append(((time.perf_counter() - wall) / 3, (time.process_time() - cpu) / 3))
    wall, cpu = map(statistics.median, zip(*rounds))
    times = {"first_seconds": first, "early_seconds": early, "wall": wall, "cpu": cpu}
    return {"losses": losses[:COMPARED_STEPS], **times}


def main(scripts: Mapping[str, Callable[[], Step]]) -> None:
    print(json.dumps(measure(scripts[sys.argv[1]], float(sys.argv[2]))))
