"""Find the dimensions of a graph: the sizes that are put in buckets, to steer the planner.

Takes a graph's sizes. Gives an `Estimate` for them.

    x[n, 64][1:]                   ->    n is a dimension, and max(n - 1, 0) follows it
    data[i * k : (i + 1) * k]      ->    the slice's length is one, and i is not
    nonzero(x[n])                  ->    only running can tell the length, which is guessed to be n
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from kroton.compiler.estimate import Buckets, Dimension, Estimate
from kroton.compiler.rewrite.sizing import Sizing
from kroton.core import sizes as sz
from kroton.core.sizes import Atom, Size
from kroton.core.variable import Variable

_GUESSED_SIZE = 256  # Where nothing at all is known.
_LARGEST_ROUNDED_CONSTANT = 32  # Beside a larger one, a rounded size would be far off.

# Buckets are cut where the choices that matter most change. Where nothing is multiplied, those
# are: too short for a vector, a short row, within the cache, and beyond it.
_PLAIN = Buckets((5, 64, 1 << 14), (3, 16, 512, 1 << 18))
# A network halves its images until a few patches cover them, so each octave has a bucket.
_IMAGE_SIDE = Buckets((6, 12, 24, 48, 96, 192, 384), (4, 8, 16, 32, 64, 128, 256, 512))
# Before a dense layer, few sizes of image fit at all, and each can have a bucket.
_FITTED_SIDE = Buckets(range(1, 513), range(513))
# The order of a square matrix is no batch size, and the work grows with its square or its cube.
_ORDER = Buckets(
    (5, 9, 13, 17, 25, 33, 49, 97, 192, 512), (3, 6, 10, 14, 20, 28, 40, 64, 128, 320, 2048)
)
_ELONGATION = Buckets((4,), (1, 8))


def _for_products(threads: int) -> Buckets:
    """Too few rows to pack for; too few to share; enough if the weights are packed; enough."""
    team = min(threads, 8)
    few = 4 * max(team, 2)
    return Buckets((4, 2 * few, 96 * team), (1, few, 8 * few, 2048 * max(threads, 2)))


def _for_steps(usual: Buckets) -> Buckets:
    """The lengths of sequences vary from batch to batch, and steer little of what a step does."""
    (fewest, _, most), (one, few, _, many) = usual
    return Buckets((fewest, most), (one, 4 * few, many))


def _equalities(sizing: Sizing) -> dict[Atom, Size]:
    """Axes that must equal a product of others, such as that of flattened labels."""
    found: dict[Atom, Size] = {}
    free: set[Atom] = set()
    for check in sizing.checks:
        if check.constraint.exact and check.predicate == 1:
            sides = [sizing.canonical(side) for side in check.constraint[:2]]
            for symbol, other in zip(map(sz.as_symbol, sides), sides[::-1], strict=True):
                symbols = sz.symbols_of([other])
                if symbol is None or symbol in free or symbol in symbols or symbol in found:
                    continue
                if found.keys().isdisjoint(symbols) and all(map(sizing.is_given, symbols)):
                    found[symbol] = other
                    free |= symbols
    return found


class _Finder:
    def __init__(self, sizing: Sizing) -> None:
        self._sizing = sizing
        self.symbols: dict[Size, Atom] = {}  # For each dimension, by how a call finds it.
        self.in_dimensions = sz.Substitution(self._for_symbol)
        self._leaders: dict[Atom, Atom | None] = {}  # The one size that each follows closely.
        self._equal_to = _equalities(sizing)

    def _source(self, size: Size) -> Size | None:
        """The same, from what is known on entry, or None."""
        source = self._sizing.from_entry(size)
        return source if all(map(self._sizing.is_given, sz.symbols_of([source]))) else None

    def dimension(self, source: Size) -> Size:
        if isinstance(source, int):
            return source
        return self.symbols.setdefault(source, sz.new_symbol()).size

    def _for_symbol(self, symbol: Atom) -> Size:
        if symbol in self._equal_to:
            return self.in_dimensions(self._equal_to[symbol])
        source = self._source(symbol.size)
        if source is not None:
            return self.dimension(source)
        guess = self._sizing.guesses.get(symbol, _GUESSED_SIZE)
        return self.in_dimensions(self._sizing.canonical(guess))

    def _leader(self, atom: Atom) -> Atom | None:
        for inner in sz.atoms_in_order(atom.size, self._leaders):
            terms = [term for argument in inner.arguments for term in sz.terms_of(argument)]
            found = {self._leaders[factor] for monomial, _ in terms for factor in monomial}
            is_close = all(abs(n) <= _LARGEST_ROUNDED_CONSTANT for _, n in terms)
            leader = found.pop() if is_close and len(found) == 1 else None
            self._leaders[inner] = leader if terms else inner
        return self._leaders[atom]

    def visit(self, x: Variable) -> None:
        """A difference or a quotient of rounded sizes means nothing, so it is rounded itself."""
        for axis, size in enumerate(map(self._sizing.canonical, self._sizing.sizes[x])):
            for atom in (atom for monomial, _ in sz.terms_of(size) for atom in monomial):
                if self._leader(atom) is None:
                    source = self._source(atom.size)
                    found = self._guess(atom, x, axis) if source is None else self.dimension(source)
                    self.in_dimensions.define(atom, found)
                    self._leaders[atom] = atom
            self.in_dimensions(size)  # In order, so that guesses never nest deeply.

    def _guess(self, atom: Atom, x: Variable, axis: int) -> Size:
        """For such as the length of a slice whose bounds are computed, or move with a loop."""
        sizing = self._sizing
        at_first = sz.Substitution(lambda symbol: symbol.size if sizing.is_given(symbol) else 0)
        first = self.in_dimensions(at_first(sizing.from_entry(atom.size)))
        found = sz.maximum(first, self.in_dimensions(atom.size))
        whole = sizing.sizes[x.operands[0]] if x.operands else ()
        bound = sizing.canonical(whole[axis - x.ndim]) if len(whole) >= x.ndim else _GUESSED_SIZE
        return sz.if_negative(-found, found, sz.minimum(self.in_dimensions(bound), _GUESSED_SIZE))


def _as_squares(finder: _Finder, sizing: Sizing) -> tuple[dict[Atom, Size], dict[Size, Buckets]]:
    """Take each image's sides to be the shortest, so that programs do not multiply with the axes.

    Gives what stands for each side's dimension, and the buckets of the dimensions in that.
    """
    sources = {symbol: source for source, symbol in finder.symbols.items()}
    tied: dict[Atom, Size] = {}
    buckets: dict[Size, Buckets] = {}
    fitted = sz.symbols_of(map(finder.in_dimensions, sizing.numbers))
    for image in sizing.images:
        found = sz.symbols_of(finder.in_dimensions(sizing.canonical(side)) for side in image)
        if sides := sorted(found - tied.keys()):
            shortest, longest = (
                functools.reduce(extreme, (sources[side] for side in sides))
                for extreme in (sz.minimum, sz.maximum)
            )
            side, ratio = (finder.dimension(size) for size in (shortest, longest // shortest))
            tied |= dict.fromkeys(sides, side) | {sides[-1]: side * ratio}
            buckets |= {
                side: _FITTED_SIDE if fitted.issuperset(sides) else _IMAGE_SIDE,
                ratio: _ELONGATION,
            }
    return tied, buckets


def _orders(finder: _Finder, sizing: Sizing) -> Iterator[Size]:
    """The dimensions that an argument has on both of its last two axes."""
    for x in sizing.variables:
        if x.owner is None and len(sizing.sizes[x]) >= 2:
            rows, columns = (
                finder.in_dimensions(sizing.canonical(n)) for n in sizing.sizes[x][-2:]
            )
            if rows == columns:
                yield rows


def estimate_for(sizing: Sizing, threads: int) -> Estimate:
    finder = _Finder(sizing)
    for x in sizing.variables:
        finder.visit(x)
    for symbol in (*sizing.bindings, *sizing.guesses):  # Also those that are no tensor's size.
        finder.in_dimensions(sizing.canonical(symbol.size))
    # Most have the same buckets, since two axes often vary together unannounced.
    multiplies = sz.symbols_of(map(sizing.canonical, sizing.product_sides))
    usual = _for_products(threads) if multiplies or sizing.images else _PLAIN
    tied, special = _as_squares(finder, sizing)
    special = dict.fromkeys(_orders(finder, sizing), _ORDER) | special
    if usual is not _PLAIN:
        counts = (sizing.canonical(loop.count) for loop in sizing.loops)
        lengths = sz.symbols_of(map(finder.in_dimensions, counts))
        special = {symbol.size: _for_steps(usual) for symbol in lengths} | special
    example = sz.Substitution(lambda symbol: sizing.examples.get(symbol, _GUESSED_SIZE))
    dimensions = {
        symbol: Dimension(source, example(source), special.get(symbol.size, usual))  # type: ignore[arg-type]
        for source, symbol in finder.symbols.items()
    }
    squared = sz.Substitution(lambda symbol: tied.get(symbol, symbol.size))
    return Estimate(dimensions, lambda size: squared(finder.in_dimensions(size)))
