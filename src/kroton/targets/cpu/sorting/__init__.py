"""The routines that sort and search."""

from kroton.compiler.plan.target import AddRoutine
from kroton.ops.reduce import ArgExtremumOfLines
from kroton.ops.search import BisectLines, CountedNonzero, RankLines, SortLines
from kroton.targets.cpu.sorting import searches, sorts

ROUTINES: dict[type, AddRoutine] = {
    SortLines: sorts.add_sort,
    RankLines: sorts.add_ranking,
    ArgExtremumOfLines: searches.add_extremum,
    CountedNonzero: searches.add_nonzero,
    BisectLines: searches.add_bisection,
}
