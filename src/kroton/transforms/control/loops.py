"""Loops over nested tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kroton.core.dtypes import kind_code
from kroton.core.op import as_size, as_tensor
from kroton.core.shared import SharedVariable
from kroton.core.traversal import are_same
from kroton.core.trees import flatten
from kroton.core.types import TensorType
from kroton.core.variable import Constant, Variable, constant, users_line
from kroton.errors import ArgumentError, GraphTypeError, ShapeError
from kroton.ops.branch import as_condition
from kroton.ops.functions import where
from kroton.ops.promotion import cast
from kroton.ops.slicing import reverse as flip
from kroton.ops.views import Dim, sizes_agree
from kroton.random.counter import CounterState
from kroton.transforms.control.skipping import Skipping
from kroton.transforms.control.tracing import LoopResults, Trace

_NO_LIMIT = 2**62  # Far enough below the largest int64 that arithmetic on sizes cannot overflow.


class _Tree:
    """The leaves of a tree that are not None, and what errors call them."""

    def __init__(self, tree: Any, label: str) -> None:
        self._label = label
        self._all, self._structure = flatten(tree)
        self._paths = [label + path for path in self._structure.paths()]
        present = [i for i, leaf in enumerate(self._all) if leaf is not None]
        self.leaves = [self._all[i] for i in present]
        self.names = [getattr(self._all[i], "name", None) or self._paths[i] for i in present]

    def holding(self, leaves: list[Variable]) -> Any:
        remaining = iter(leaves)
        return self._structure.rebuild(None if x is None else next(remaining) for x in self._all)

    def matching(self, tree: Any) -> list[Any]:
        """The leaves of a tree that must be nested like this one."""
        try:
            leaves = self._structure.leaves_of(tree, f"the new {self._label}")
            for path, old, new in zip(self._paths, self._all, leaves, strict=True):
                if (old is None) != (new is None) or not flatten(new).structure.is_leaf:
                    raise ArgumentError(f"{path} starts as {old!r}, but a step makes it {new!r}")
        except ArgumentError as error:
            raise ArgumentError(f"{error}.\n  built at {users_line()}") from None
        return [leaf for leaf in leaves if leaf is not None]


def _as_variable(value: Any) -> Variable:
    """A Python number gives a weak constant, whose dtype is still open."""
    if isinstance(value, Variable):
        return value
    x = constant(value)
    x.weak = type(value) in (int, float, complex)
    return x


def _adopted(init: Variable, given: Any, new: Any) -> Variable:
    """A weak first value in the dtype that a step gives it, unless that is of a narrower kind."""
    new = _as_variable(new) if init.weak else init
    if not init.weak or not isinstance(new.type, TensorType):
        return init
    kinds = [{"u": "i"}.get(kind := kind_code(x.dtype), kind) for x in (init, new)]
    before, after = map("bifc".index, kinds)
    if after < before or (after == before and new.weak):
        return init
    if after == before == 1 and type(given) is int and np.asarray(given).astype(new.dtype) != given:
        return init
    adopted = cast(given, new.dtype)
    if new.weak:
        adopted.weak = True
    return adopted


def _common_length(xs: _Tree, length: Any) -> tuple[Variable, list[Variable]]:
    """The number of steps, and the sequences, checked to have that many rows."""
    sequences = [as_tensor(x) for x in xs.leaves]
    where_built = f".\n  built at {users_line()}"
    for x, name in zip(sequences, xs.names, strict=True):
        if not x.ndim:
            raise GraphTypeError(f"the sequence `{name}` is a scalar, with no rows{where_built}")
    if length is not None:
        n, source, first = cast(as_size(length), "int64"), "the length is {0}", 0
    elif sequences:
        name = xs.names[0].replace("{", "{{").replace("}", "}}")
        n, source, first = Dim(0)(sequences[0]), f"`{name}` has {{0}}", 1
    else:
        raise ArgumentError(f"a scan needs sequences or a length{where_built}")
    if isinstance(n, Constant) and n.data < 0:
        raise ShapeError(f"a loop cannot take {n} steps{where_built}")
    for i in range(first, len(sequences)):
        name = xs.names[i].replace("{", "{{").replace("}", "}}")
        check = sizes_agree("scan over", f"`{name}` has {{1}} rows, but {source}")
        sequences[i] = check(sequences[i], n, Dim(0)(sequences[i]))
    return n, sequences


def close_with_draws(
    trace: Trace, n: Variable, nexts: list[Any], ys: list[Variable], stop: Any, reverse: bool
) -> LoopResults:
    """Close a loop, in which each random state that the step made advances at every step."""
    results = [x for x in [*nexts, *ys, stop] if isinstance(x, Variable)]
    updates = trace.default_updates(results, made_inside=True)
    # A forked state's own update does not involve the loop, and so survives `clone`.
    forks: dict[SharedVariable, Variable] = {
        x: x.forked() for x in updates if isinstance(x, CounterState)
    }
    loop = trace.close(n, nexts, ys, stop=stop, updates=updates, starts=forks, reverse=reverse)
    for state, last in loop.updates.items():
        if state not in forks:
            state.default_update = last
    return loop


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    until: Callable[[Any], Any] | None = None,
) -> tuple[Any, Any]:
    """Run `carry, y = step(carry, x)` for each row `x` of `xs`; give the last carry and every `y`.

    `init`, `xs` and `y` may be nested tuples, lists and dicts, with None for any part. The carry
    keeps its nesting, dtypes and shapes, but a Python number in `init` takes the dtype that `step`
    gives it, so `step` may be called more than once while the graph is built. (An integer promotes
    like a size: it widens other integers to int64, but never a float.) The sequences all have
    `length` rows, which may be symbolic, and need not be given if there are any.

    With `reverse` the rows are visited from the last, and each `y` still lines up with its row. If
    `until(carry)` is true after a step, that step is the last, and only the steps that ran have a
    `y`. The step may read any variable. A random draw that it makes is new at every step and
    call, and one that was made outside is the same at every step.

    >>> xs = kt.vector("xs")
    >>> total, before = kt.scan(lambda total, x: (total + x, total), 0, xs)
    >>> kt.function([xs], [total, before])([1, 2, 3])
    [array(6., dtype=float32), array([0., 1., 3.], dtype=float32)]
    """
    return _scan(step, init, xs, length, reverse, until)


def _scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    length: Any,
    reverse: bool,
    until: Callable[[Any], Any] | None,
    *,
    guarded: bool = True,
) -> tuple[Any, Any]:
    state, rows = _Tree(init, "carry"), _Tree(xs, "xs")
    n, sequences = _common_length(rows, length)
    flipped = reverse and until is not None
    if flipped:
        sequences = [flip(x, [0]) for x in sequences]
    inits = [_as_variable(leaf) for leaf in state.leaves]
    while True:  # A pass is repeated only after a weak state has widened or become strong.
        trace = Trace()
        carry = state.holding(list(map(trace.carry, inits, state.names)))
        result = trace.call(step, carry, rows.holding(list(map(trace.row, sequences, rows.names))))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ArgumentError(
                f"the step of a scan must return a pair (carry, y), not {result!r}."
                f"\n  built at {users_line()}\n  Return None for a part that is not needed."
            )
        nexts = state.matching(result[0])
        adopted = list(map(_adopted, inits, state.leaves, nexts))
        if are_same(adopted, inits):
            break
        inits = adopted
    outputs = _Tree(result[1], "y")
    stop = None
    if until is not None:
        stop = as_condition(trace.call(until, state.holding(list(map(_as_variable, nexts)))))
    ys = [as_tensor(y) for y in outputs.leaves]
    skipping = Skipping(trace, n, [stop, *nexts, *ys])
    stop, *results = skipping.with_safe_lookups()
    nexts, ys = results[: len(nexts)], results[len(nexts) :]
    loop = close_with_draws(trace, n, nexts, ys, stop, reverse and not flipped)
    loop = skipping.if_any_step(loop) if guarded else loop
    stacks = [flip(stack, [0]) for stack in loop.stacks] if flipped else loop.stacks
    return state.holding(loop.finals), outputs.holding(stacks)


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init: Any) -> Any:
    """Run `carry = body_fun(carry)` while `cond_fun(carry)` is true, and give the last carry.

    The test comes first, so the body may never run. The carry is as in `scan`. Derivatives of
    either mode pass through the steps that ran.

    >>> x = kt.scalar("x")
    >>> power = kt.while_loop(lambda p: p < 100, lambda p: p * x, 1)
    >>> kt.function([x], [power, kt.grad(power, x)])(5)
    [array(125., dtype=float32), array(75., dtype=float32)]
    """
    return repeat_while(cond_fun, body_fun, init, guarded=True)


def repeat_while(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init: Any, *, guarded: bool
) -> Any:
    """`while_loop`. Unless it is `guarded`, the body's invariant work may raise with no step taken.

    That saves a branch and its copies, for a caller that does the same work outside the loop.
    """
    state = _Tree(init, "carry")

    def ends(carry: Any) -> Variable:
        return ~as_condition(cond_fun(carry))

    starts = cond_fun(state.holding(list(map(_as_variable, state.leaves))))
    n = where(as_condition(starts), constant(_NO_LIMIT, "int64"), constant(0, "int64"))

    def step(carry: Any, _: None) -> tuple[Any, None]:
        return body_fun(carry), None

    return _scan(step, init, None, n, False, ends, guarded=guarded)[0]
