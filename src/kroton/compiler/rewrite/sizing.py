"""Give every variable of a user's graph symbolic sizes, and gather what must hold of them.

This is shape inference. It takes a graph and examples of its arguments, and gives the sizes of
every variable, where each symbol is read from, and the checks that a call must pass.

    a @ b    ->    a[m, k], b[j, n], the product [m, n], if k == j
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kroton.compiler.rewrite.numbering import Numbering
from kroton.compiler.rewrite.opening import Begin, Carried, End
from kroton.compiler.rewrite.shared_work import conditions_of_shared_work
from kroton.core.constraints import ShapeConstraint, ShapeConstraints
from kroton.core.dtypes import DISCRETE, INTEGERS
from kroton.core.frozen import Binding, Check, Guard
from kroton.core.kernel.nest import SHORT_AXIS
from kroton.core.op import Opaque, Primitive
from kroton.core.scopes import Loop, innermost, narrowed
from kroton.core.shared import SharedVariable
from kroton.core.sizes import (
    UNKNOWN,
    Atom,
    Size,
    Substitution,
    as_symbol,
    if_negative,
    maximum,
    new_symbol,
    product,
    symbols_of,
)
from kroton.core.traversal import postorder
from kroton.core.types import MAX_RANK, TensorType
from kroton.core.variable import Apply, Constant, Variable
from kroton.ops.broadcast import Reduce, Sum
from kroton.ops.elemwise import SIZE_ARITHMETIC, Elemwise
from kroton.ops.loop import Skipped
from kroton.ops.promotion import Cast
from kroton.ops.views import Dim
from kroton.transforms.control.dependence import Branch, controlling_branches, is_lazy

_FEWEST_NARROW_ROWS = 4096  # With fewer, a program for each width would not repay compiling it.
_HEIGHTS_TESTED = 3  # A call pays for each.
_LONGEST_SHAPE = 64


def _objects(items: Any) -> np.ndarray:
    return np.asarray(items, dtype=object)


class _Asking(ShapeConstraints):
    def __init__(self, sizing: Sizing) -> None:
        super().__init__()
        self._sizing, self.has_asked = sizing, False

    def is_one(self, size: Size) -> bool:
        self.has_asked = True
        return self._sizing.is_one(size)


class Sizing:
    """The sizes in the graph of `outputs`.

    `values` holds examples of the inputs and shared variables, or is empty; a constraint that
    they break raises at once. The axes in `fixed` are taken to keep their example's size.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        values: Mapping[Variable, Any],
        fixed: Mapping[Variable, Sequence[int]],
    ) -> None:
        self.sizes: dict[Variable, tuple[Size, ...]] = {}
        self.bindings: dict[Atom, Binding] = {}
        self.examples: dict[Atom, int] = {}
        self.measured: set[Variable] = set()  # Those with an axis that a symbol is read from.
        self.asking: set[Apply] = set()  # Those whose shape rule asked whether a size is 1.
        self._values, self._fixed = values, fixed
        self._checks: dict[tuple[Size, Size, bool, Size], Check] = {}
        self._entries: dict[Variable, np.ndarray] = {}  # Small integer tensors made of sizes.
        self._loaded: dict[Variable, Size] = {}
        self._declared: dict[Apply, Sequence[Sequence[Variable] | None]] = {}
        self._equal_to: dict[Atom, Atom | int] = {}
        self._example = Substitution(lambda symbol: self.examples.get(symbol, UNKNOWN))
        self._numbering = Numbering(lambda node: self._outwards(self.predicates[node]))

        # These only steer choices, and decide nothing of what a call computes.
        self.product_sides: list[Size] = []
        self.images: list[Sequence[Size]] = []
        self.loops: list[Loop] = []
        self.guesses: dict[Atom, Size] = {}  # For symbols that only running can tell.
        self.integers: dict[Atom, Variable] = {}  # Scalars that are given, and that sizes follow.
        self._arithmetic: dict[Variable, Size | None] = {}
        self._formulas: dict[Atom, Size] = {}  # For symbols that kernels compute from those.
        self._by_formula = Substitution(lambda symbol: self._formulas.get(symbol, symbol.size))
        self._limits: list[tuple[Size, int]] = []
        self._asked: dict[Size, Guard] = {}  # The sizes that were tested for being 1.

        self.predicates: dict[Apply, Size] = {}
        self.enclosing: dict[Size, Size] = {}
        self._branch_predicates: dict[Branch | None, Size] = {None: 1}
        self._loops: dict[Variable, Loop | None] = {}
        self._symbol_loops: dict[Atom, Loop | None] = {}
        self._set_by_loops: dict[Atom, Loop] = {}

        self._outputs = outputs
        self._only_if = conditions_of_shared_work(outputs, self._needs)
        self.variables = postorder([*inputs, *outputs], self._needs_after_its_condition)
        self._controlled_by = controlling_branches(
            self.variables, outputs, self._needs, self._only_if
        )
        for x in self.variables:
            if x.owner is None:
                self._visit_root(x)
            elif x not in self.sizes:
                self._visit(x.owner)
        self.checks = list(self._checks.values())
        self._values = {}  # Weights that something still refers to count as lent out.
        self.guards = list(self._unite_for_loops())
        self.guards += [*self._specialise_short_axes(), *self._specialise_narrow_rows()]
        self.guards += self._asked.values()
        self._renamed = Substitution(self._canonical_symbol)
        self.numbers: dict[Size, int] = {}  # Expressions that are checked on entry to be a number.
        for size, _, most in self._asked.values():
            if most == 1:
                self.numbers[self._renamed(size)] = 1
        for left, right, exact, predicate in self._checks:
            for size, number in ((left, right), (right, left)) if exact and predicate == 1 else ():
                if isinstance(number, int) and all(map(self._known_on_entry, symbols_of([size]))):
                    self.numbers.setdefault(self._renamed(size), number)

    def canonical(self, size: Size) -> Size:
        size = self._renamed(size)
        return self.numbers.get(size, size)

    def value(self, x: Variable) -> Size:
        """The size that the integer scalar `x` stands for."""
        if x in self._entries:
            return self._entries[x].item()
        x = self._numbering.first_like(x)
        if x not in self._loaded:
            symbol = new_symbol(nonnegative=x.dtype == "bool")
            self._symbol_loops[symbol] = self._loops.get(x)
            self.bindings[symbol], self._loaded[x] = Binding(x, None), symbol.size
            if x in self._values:
                self.examples[symbol] = int(self._values[x])
            if (formula := self._formula(x)) is not None:
                self._formulas[symbol] = formula
            elif _is_a_count(x):
                self.guesses[symbol] = product(self.sizes[x.operands[0]])
        return self._loaded[x]

    def _formula(self, x: Variable) -> Size | None:
        """An integer scalar as arithmetic on sizes, which is right unless it wraps around."""
        known = self._arithmetic

        def operands(y: Variable) -> list[Variable]:
            return [] if y in known or y in self._entries or not _is_integer(y) else y.operands

        for y in postorder([x], operands):
            if y not in known:
                known[y] = self._formula_from(y, [known[operand] for operand in operands(y)])
        return known[x]

    def _formula_from(self, x: Variable, operands: list[Any]) -> Size | None:
        op = x.producer
        if not _is_integer(x) or None in operands:
            return None
        if x in self._entries:
            return self._by_formula(self._entries[x].item())
        if isinstance(x, Constant) or (isinstance(x, SharedVariable) and x not in self._values):
            return None
        if op is None:
            symbol = new_symbol(nonnegative=False)
            self.integers[symbol] = x
            if x in self._values:
                self.examples[symbol] = int(self._values[x])
            return symbol.size
        if x.dtype == "bool":
            return None
        if isinstance(op, Elemwise) and op.scalar.name in SIZE_ARITHMETIC:
            size = SIZE_ARITHMETIC[op.scalar.name](*operands)
            return size if size is not None and is_modest(size) else None
        return (
            operands[0] if len(operands) == 1 and (isinstance(op, Cast) or op.rearranges) else None
        )

    def from_entry(self, size: Size) -> Size:
        """What `size` is likely to be, in symbols that are `is_given` as far as can be."""
        return self.canonical(self._by_formula(size))

    def is_given(self, symbol: Atom) -> bool:
        return symbol in self.integers or self._known_on_entry(symbol)

    def specialise(self, size: Size, at_most: int) -> None:
        """See `ShapeConstraints.specialise`."""
        self._limits.append((size, at_most))

    def is_one(self, size: Size) -> bool:
        """Answer for the example, under a guard. What only running can tell is taken not to be."""
        if isinstance(size, int):
            return size == 1
        length = self._example(size)
        if not (isinstance(length, int) and all(map(self._known_on_entry, symbols_of([size])))):
            return False
        self._asked[size] = Guard(size, 2, None) if length > 1 else Guard(size, length, length)
        if length == 1:
            self._unite(size, 1)
        return length == 1

    def _unite_for_loops(self) -> Iterator[Guard]:
        """Axes that a loop needs to be equal, unless it is skipped, get one name under a guard.

        With two names for its batch, a loop could not be shared out by examples.
        """
        skippable = {loop.predicate for loop in self.loops} - {1}
        for left, right, exact, predicate in self._checks:
            sides = [n if isinstance(n, int) else as_symbol(n) for n in (left, right)]
            on_entry = (
                n is not None and (isinstance(n, int) or self._known_on_entry(n)) for n in sides
            )
            if not (exact and predicate in skippable and all(on_entry)):
                continue
            excess = Substitution(self._canonical_symbol)(left - right)
            found = self._example(excess)
            if isinstance(excess, int) or not isinstance(found, int):
                continue
            yield Guard(excess if found > 0 else -excess, 1, None) if found else Guard(excess, 0, 0)
            if not found:
                self._unite(left, right)

    def _specialise_short_axes(self) -> Iterator[Guard]:
        limits: dict[tuple[Atom, ...], int] = {}
        for size, limit in self._limits:
            found = {self._find(symbol) for symbol in symbols_of([size])}
            axes = tuple(
                sorted(n for n in found if isinstance(n, Atom) and self._known_on_entry(n))
            )
            if axes:
                limits[axes] = max(limit, limits.get(axes, limit))
        lengths: dict[Atom, int] = {}
        for axes, limit in limits.items():
            if all(self.examples.get(symbol, limit + 1) <= limit for symbol in axes):
                lengths.update({symbol: self.examples[symbol] for symbol in axes})
            else:
                yield Guard(functools.reduce(maximum, (n.size for n in axes)), limit + 1, None)
        self._equal_to.update(lengths)
        yield from (Guard(symbol.size, length, length) for symbol, length in lengths.items())

    def _specialise_narrow_rows(self) -> list[Guard]:
        """The short last axis of a tall tensor becomes an integer, so that it can be unrolled."""
        renamed = Substitution(self._canonical_symbol)
        sides = [*self.product_sides, *(side for image in self.images for side in image)]
        often_varying = symbols_of(map(renamed, sides))
        heights: dict[Atom, dict[Size, None]] = defaultdict(dict)
        for sizes in dict.fromkeys(self.sizes.values()):
            *others, last = [size for size in map(renamed, sizes) if size != 1] or [1]
            symbol, *more = symbols_of([last]) or [None]  # A slice of the axis counts too.
            is_on_entry = all(map(self._known_on_entry, symbols_of([*others, last])))
            if symbol and not more and others and is_on_entry and symbol not in often_varying:
                heights[symbol][product(others)] = None
        guards = []
        for symbol, found in heights.items():
            most_axes_first = sorted(found, key=lambda height: -len(symbols_of([height])))
            tallest = functools.reduce(maximum, most_axes_first[:_HEIGHTS_TESTED])
            narrow = if_negative(SHORT_AXIS - symbol.size, 0, symbol.size)
            test = if_negative(tallest - _FEWEST_NARROW_ROWS, 0, if_negative(narrow - 2, 0, narrow))
            length = self._example(test)
            if isinstance(length, int) and not isinstance(test, int):
                guards.append(Guard(test, length, length))
                self._equal_to.update({symbol: length} if length else {})
        return guards

    def is_size(self, x: Variable) -> bool:
        return x in self._entries and x.ndim == 0 and x.dtype == "int64"

    def _needs(self, x: Variable) -> list[Variable]:
        node = x.owner
        if node is not None and (is_lazy(node) or isinstance(node.op, Skipped)):
            return node.inputs[::-1]  # The condition must be known before either side.
        if node is None or not isinstance(op := node.primitive, Opaque):
            return x.operands
        if node not in self._declared:
            self._declared[node] = op.declared_shapes(node)
        return [*node.inputs, *(size for shape in self._declared[node] for size in shape or ())]

    def _needs_after_its_condition(self, x: Variable) -> list[Variable]:
        is_needed = self._only_if.get(x.owner) if x.owner else None
        return self._needs(x) if is_needed is None else [is_needed, *self._needs(x)]

    def _symbol(self, x: Variable, axis: int) -> Size:
        symbol = new_symbol()
        self.bindings[symbol] = Binding(x, axis)
        self.measured.add(x)
        self._symbol_loops[symbol] = self._loops.get(x)
        if x in self._values:
            self.examples[symbol] = self._values[x].shape[axis]
        elif (guess := self._guess(x, axis)) is not None:
            self.guesses[symbol] = guess
        return symbol.size

    def _guess(self, x: Variable, axis: int) -> Size | None:
        """A host step's result is taken to be as large as its operand: think of `nonzero`."""
        like = max((self.sizes[operand] for operand in x.operands), key=len, default=())
        if like and x.sizes.count(UNKNOWN) == 1:
            return product(like)
        return like[axis] if len(like) == len(x.sizes) else None

    def _with_symbols(self, x: Variable, sizes: Sequence[Size]) -> tuple[Size, ...]:
        if UNKNOWN in sizes and (first := self._numbering.first_like(x)) is not x:
            self.measured.add(x)
            return self.sizes[first]
        return tuple(self._symbol(x, a) if n is UNKNOWN else n for a, n in enumerate(sizes))

    def _visit_root(self, x: Variable) -> None:
        sizes = list(x.sizes)
        for axis in self._fixed.get(x, ()):
            sizes[axis] = self._values[x].shape[axis]
        self.sizes[x] = self._with_symbols(x, sizes)
        small = isinstance(x, Constant) and np.size(x.data) <= _LONGEST_SHAPE
        if small and isinstance(x.type, TensorType) and x.dtype in INTEGERS:
            self._entries[x] = _objects(np.minimum(_objects(x.data.tolist()), 2**63 - 1))

    def _predicate(self, branch: Branch | None) -> Size:
        pending = []
        while branch is not None and branch not in self._branch_predicates:
            pending.append(branch)
            branch = branch.parent
        predicate = self._branch_predicates[branch]
        for inner in reversed(pending):
            around, predicate = (
                predicate,
                narrowed(predicate, self.value(inner.condition), inner.side),
            )
            self._branch_predicates[inner], self.enclosing[predicate] = predicate, around
        return predicate

    def _outwards(self, predicate: Size | None) -> Iterator[Size]:
        while predicate is not None:
            yield predicate
            predicate = self.enclosing.get(predicate)

    def _loop_of(self, size: Size) -> Loop | None:
        return innermost(map(self._symbol_loops.get, symbols_of([size])))

    def _visit_begin(self, loop: Loop, node: Apply) -> None:
        (position,), need = node.outputs, ShapeConstraints()
        loop.predicate, loop.count = self.predicates[node], self.value(node.inputs[0])
        need.at_most(0, loop.count, "the number of steps is {1}")
        for constraint in need.constraints:
            self._require(Check(constraint, node, [], loop.predicate))
        loop.steps = self._symbol_after(loop, loop.count).size if loop.stops else loop.count
        self.loops.append(loop)
        self.guesses[loop.done] = loop.count // 2
        self._loops[position] = self._symbol_loops[loop.done] = self._set_by_loops[loop.done] = loop
        self.sizes[position], self._entries[position] = (), _objects(loop.position)

    def _symbol_after(self, loop: Loop, guess: Size) -> Atom:
        symbol = new_symbol()
        self.guesses[symbol] = guess
        self._symbol_loops[symbol], self._set_by_loops[symbol] = loop.parent, loop
        return symbol

    def _visit_end(self, op: End, node: Apply) -> None:
        loop, (currents, _, _, ys) = op.loop, op.parts(node.inputs)
        for size in (size for y in ys for size in self.sizes[y]):
            if self._loop_of(size) is loop and size not in loop.settled:
                loop.settled[size] = self._symbol_after(loop, size)
        rows = [
            [loop.settled[n].size if n in loop.settled else n for n in self.sizes[y]] for y in ys
        ]
        shapes = [*(self.sizes[x] for x in currents), (), *((loop.steps, *row) for row in rows)]
        self.sizes.update(zip(node.outputs, shapes, strict=True))
        self._loops.update(dict.fromkeys(node.outputs, loop.parent))
        self._entries[node.outputs[op.carries]] = _objects(loop.steps)

    def _visit(self, node: Apply) -> None:
        predicate = self.predicates[node] = self._predicate(self._controlled_by[node])
        if self._symbol_loops:
            loop = innermost([self._loop_of(predicate), *map(self._loops.get, node.inputs)])
            self._loops.update(dict.fromkeys(node.outputs, loop))
        if isinstance(node.op, Begin):
            self._visit_begin(node.op.loop, node)
        elif isinstance(node.op, Carried):
            self.sizes[node.outputs[0]] = self.sizes[node.inputs[1]]
        elif isinstance(node.op, End):
            self._visit_end(node.op, node)
        elif isinstance(node.op, Skipped):
            sizes = self.sizes[node.inputs[0]]
            self.sizes[node.outputs[0]] = tuple(self._as_known_under(predicate, n) for n in sizes)
        elif isinstance(node.primitive, Opaque):
            self._visit_opaque(node)
        else:
            self._visit_primitive(node.op, node)

    def _as_known_under(self, predicate: Size | None, size: Size) -> Size:
        """`size`, from work that `predicate` skips; 0 if only that work could tell it."""
        around = set(self._outwards(predicate))

        def predicate_of(symbol: Atom) -> Size:
            if symbol in self._set_by_loops:
                return self._set_by_loops[symbol].predicate
            node = self.bindings[symbol].variable.owner
            return self.predicates[node] if node else 1

        if not around.issuperset(map(predicate_of, symbols_of([size]))):
            return 0
        # A size that is left as it is equals the other side's, so the choice has that size too.
        is_count = any(size == loop.count for loop in self._set_by_loops.values())
        return size if is_count else maximum(size, 0)

    def _visit_opaque(self, node: Apply) -> None:
        for out, shape in zip(node.outputs, self._declared[node], strict=True):
            sizes = list(out.sizes)
            if shape is not None and all(size in self.sizes for size in shape):
                pairs = zip(out.sizes, shape, strict=True)
                sizes = [self.value(size) if known is UNKNOWN else known for known, size in pairs]
            if shape and node.primitive.may_misdeclare and node in self._running:
                self.sizes[out] = self._with_symbols(out, out.sizes)
                for measured, declared in zip(self.sizes[out], sizes, strict=True):
                    if not isinstance(measured, int) and declared is not UNKNOWN:
                        self.guesses.update(dict.fromkeys(symbols_of([measured]), declared))
            else:
                self.sizes[out] = self._with_symbols(out, sizes)

    @functools.cached_property
    def _running(self) -> set[Apply | None]:
        """The nodes whose values are needed, and not only their sizes."""
        needed = postorder(
            self._outputs, lambda x: () if isinstance(x.producer, Dim) else x.operands
        )
        return {x.owner for x in needed}

    def _visit_primitive(self, op: Primitive, node: Apply) -> None:
        out, tensors = node.outputs[0], node.inputs[: op.tensors]
        stand_ins = [Variable(x.type, name=x.name) for x in tensors]
        for stand_in, x in zip(stand_ins, tensors, strict=True):
            stand_in.sizes = self.sizes[x]
        given = [self.value(x) for x in node.inputs[len(tensors) :]]
        need = _Asking(self)
        inferred = op.listed(op.infer(need, *stand_ins, *given))
        for constraint in need.constraints:
            self._require(
                Check(constraint, node, [x.sizes for x in stand_ins], self.predicates[node])
            )
        if need.has_asked:
            self.asking.add(node)
        self.product_sides += need.product_sides
        self.images += need.images
        self._limits += need.specialised
        for y, (_, sizes) in zip(node.outputs, inferred, strict=True):
            self.sizes[y] = self._with_symbols(y, sizes)
        if out.dtype in INTEGERS and not op.multiple_results:
            entries = self._compute_entries(op, out, tensors, given)
            if entries is not None and all(n is not None and is_modest(n) for n in entries.flat):
                self._entries[out] = entries

    def _compute_entries(
        self, op: Primitive, out: Variable, tensors: list[Variable], given: list[Size]
    ) -> np.ndarray | None:
        if isinstance(op, Dim):
            return _objects(self.sizes[tensors[0]][op.axis])
        static = all(isinstance(size, int) for size in (*given, *self.sizes[out]))
        if not static or not all(x in self._entries for x in tensors):
            return None
        operands = [self._entries[x] for x in tensors]
        if np.prod(_objects(self.sizes[out])) > _LONGEST_SHAPE:
            return None
        if op.rearranges:
            return _objects(op.reference(*operands, *given))
        if out.dtype != "int64":
            return None
        if isinstance(op, Cast):
            return operands[0] if tensors[0].dtype != "uint64" else None
        if isinstance(op, Reduce) and op.combiner in ("add", "multiply"):
            return _objects(getattr(np, op.combiner).reduce(operands[0], op.axes))
        if isinstance(op, Elemwise) and op.scalar.name in SIZE_ARITHMETIC:
            if op.scalar.name == "remainder" and not all(_is_divisor(n) for n in operands[1].flat):
                return None
            arithmetic = np.frompyfunc(SIZE_ARITHMETIC[op.scalar.name], len(operands), 1)
            return _objects(arithmetic(*operands))
        return None

    def _require(self, check: Check) -> None:
        left, right, exact = check.constraint[:3]
        if self._checks.keys() & {(left, right, exact, 1), (left, right, exact, check.predicate)}:
            return
        self._checks[left, right, exact, check.predicate] = check
        if check.predicate != 1:
            return
        example = ShapeConstraint(self._example(left), self._example(right), *check.constraint[2:])
        if check.constraint.is_broken or example.is_broken:
            raise check.failure.error(self._example)
        if exact:
            self._unite(left, right)

    def _find(self, symbol: Atom | int) -> Atom | int:
        path = []
        while isinstance(symbol, Atom) and symbol in self._equal_to:
            path.append(symbol)
            symbol = self._equal_to[symbol]
        self._equal_to.update(dict.fromkeys(path, symbol))
        return symbol

    def _unite(self, *sides: Size) -> None:
        """Let one name serve for two sizes that are checked to be equal on entry."""
        roots = []
        for side in sides:
            symbol = side if isinstance(side, int) else as_symbol(side)
            if symbol is None or (isinstance(symbol, Atom) and not self._known_on_entry(symbol)):
                return
            roots.append(self._find(symbol))
        kept, dropped = sorted(roots, key=lambda r: -1 if isinstance(r, int) else r.serial)
        if isinstance(dropped, Atom) and dropped is not kept:
            self._equal_to[dropped] = kept

    def _known_on_entry(self, symbol: Atom) -> bool:
        binding = self.bindings.get(symbol)
        return binding is not None and binding.variable.owner is None and binding.axis is not None

    def _canonical_symbol(self, symbol: Atom) -> Size:
        found = self._find(symbol)
        return found if isinstance(found, int) else found.size


def is_modest(size: Size) -> bool:
    """Whether arithmetic is that of shapes, rather than of a hash, which must wrap around."""
    if isinstance(size, int):
        return -(2**63) <= size < 2**63
    return len(size.terms) <= _LONGEST_SHAPE and all(
        abs(coefficient) < 2**31 and len(monomial) <= 2 * MAX_RANK
        for monomial, coefficient in size.terms
    )


def _is_a_count(x: Variable) -> bool:
    """Whether it sums booleans. It is then guessed to be their number."""
    if not isinstance(x.producer, Sum):
        return False
    terms = x.operands[0]
    return (terms.operands[0] if isinstance(terms.producer, Cast) else terms).dtype == "bool"


def _is_integer(x: Variable) -> bool:
    return isinstance(x.type, TensorType) and not x.sizes and x.dtype in DISCRETE


def _is_divisor(size: Size) -> bool:
    return isinstance(size, int) and size != 0
