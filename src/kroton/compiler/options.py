"""How a function is to be compiled."""

from typing import NamedTuple


class Options(NamedTuple):
    threads: int
    vectors: str
    winograd: bool
    check_memory: str
    rewrite: bool
    faults: tuple[str, ...]  # What the NaN guard looks for.
    device: str = "cpu"
    tf32: bool = False
    device_results: bool = False
    verify: bool = False
    sums_in_runs: bool = True  # See `Dialect`.
    mixed_precision: bool = False
