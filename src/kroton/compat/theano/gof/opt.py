"""Users' optimisers, and the ways of applying local ones to a whole graph."""

from __future__ import annotations

import functools
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from kroton import Apply, Constant, Variable
from kroton.errors import OpProtocolError
from kroton.extend.evaluation import uniform_value
from kroton.extend.graph import attributed_to
from kroton.extend.system import warn_user

from ..configdefaults import config
from .fg import FunctionGraph, InconsistencyError
from .graph import identity_of


class Optimizer:
    """Define `apply(fgraph)`, which changes the graph in place."""

    def add_requirements(self, fgraph: FunctionGraph) -> None:
        """Attach the features that `apply` needs."""

    def apply(self, fgraph: FunctionGraph) -> Any:
        raise OpProtocolError(f"{self} needs an apply method")

    def optimize(self, fgraph: FunctionGraph, *args: Any, **kwargs: Any) -> Any:
        self.add_requirements(fgraph)
        return self.apply(fgraph, *args, **kwargs)

    def __call__(self, fgraph: FunctionGraph) -> Any:
        return self.optimize(fgraph)


class FromFunctionOptimizer(Optimizer):
    def __init__(self, fn: Callable[..., Any], requirements: Sequence[Any] = ()) -> None:
        self.fn, self.requirements, self.__name__ = fn, requirements, fn.__name__

    def add_requirements(self, fgraph: FunctionGraph) -> None:
        for require in self.requirements:
            require(fgraph)

    def apply(self, fgraph: FunctionGraph) -> Any:
        return self.fn(fgraph)


optimizer = inplace_optimizer = FromFunctionOptimizer


def _report(error: Exception, culprit: Any) -> None:
    """An optimiser that fails is skipped, unless the flag `on_opt_error` says otherwise."""
    if config.on_opt_error in ("raise", "pdb"):
        raise error
    if config.on_opt_error == "warn":
        trace = "".join(traceback.format_exception(error))
        warn_user(f"the optimiser {culprit} failed, and was skipped:\n{trace}")


class SeqOptimizer(Optimizer, list[Any]):
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *opts: Any, failure_callback: Any = None) -> None:
        self[:] = opts[0] if len(opts) == 1 and isinstance(opts[0], list | tuple) else opts
        self.failure_callback = failure_callback

    @staticmethod
    def warn(exc: Exception, self: Any, optimizer: Any) -> None:
        _report(exc, optimizer)

    def apply(self, fgraph: FunctionGraph) -> None:
        for step in self:
            try:
                step.optimize(fgraph)
            except Exception as error:
                if self.failure_callback is None:
                    raise
                self.failure_callback(error, self, step)


class MergeOptimizer(Optimizer):
    """Leaves one of each set of equal constants, and of equal operations on the same inputs."""

    def apply(self, fgraph: FunctionGraph) -> None:
        first: dict[Any, Variable] = {}
        constants = [x for x in fgraph.variables if isinstance(x, Constant)]
        for x in [*constants, *(y for node in fgraph.toposort() for y in node.outputs)]:
            kept = first.setdefault(identity_of(x, id), x)
            if kept is not x:
                fgraph.replace(x, kept, "MergeOptimizer")


class LocalOptimizer:
    """Define `transform(node)`: False, a list of new outputs, or a dict of replacements."""

    def tracks(self) -> Sequence[Any] | None:
        """The operations, or classes of them, that it can change. None means any."""
        return None

    def transform(self, node: Apply) -> Any:
        raise OpProtocolError(f"{self} needs a transform method")

    def add_requirements(self, fgraph: FunctionGraph) -> None:
        """Attach the features that `transform` needs."""

    def __str__(self) -> str:
        return getattr(self, "__name__", None) or getattr(self, "name", type(self).__name__)


def _is_tracked(local: LocalOptimizer, op: Any) -> bool:
    tracks = local.tracks()
    return tracks is None or any(
        isinstance(op, item) if isinstance(item, type) else item == op for item in tracks
    )


class FromFunctionLocalOptimizer(LocalOptimizer):
    add_requirements = FromFunctionOptimizer.add_requirements

    def __init__(self, fn: Any, tracks: Any = None, requirements: Sequence[Any] = ()) -> None:
        self.fn, self._tracks, self.requirements = fn, tracks, requirements
        self.__name__ = fn.__name__

    def tracks(self) -> Sequence[Any] | None:
        return self._tracks

    def transform(self, node: Apply) -> Any:
        return self.fn(node)


def local_optimizer(tracks: Any, inplace: bool = False, requirements: Sequence[Any] = ()) -> Any:
    """A decorator for a `transform` function. Writing in place is safe with no further feature."""
    tracks = None if not tracks or None in tracks else tracks  # As early releases spelt "any".
    return functools.partial(FromFunctionLocalOptimizer, tracks=tracks, requirements=requirements)


class LocalOptGroup(LocalOptimizer):
    """The first of several that applies."""

    def __init__(self, *optimizers: Any, **options: Any) -> None:
        several = len(optimizers) == 1 and isinstance(optimizers[0], list)
        self.opts = tuple(optimizers[0]) if several else optimizers

    def add_requirements(self, fgraph: FunctionGraph) -> None:
        for local in self.opts:
            local.add_requirements(fgraph)

    def transform(self, node: Apply) -> Any:
        answers = (local.transform(node) for local in self.opts if _is_tracked(local, node.op))
        return next(filter(None, answers), False)


class OpSub(LocalOptimizer):
    def __init__(self, op1: Any, op2: Any, transfer_tags: bool = True) -> None:
        self.op1, self.op2 = op1, op2

    def transform(self, node: Apply) -> Any:
        return node.op == self.op1 and self.op2.make_node(*node.inputs).outputs


class OpRemove(LocalOptimizer):
    def __init__(self, op: Any) -> None:
        self.op = op

    def transform(self, node: Apply) -> Any:
        return node.op == self.op and list(node.inputs)


class PatternSub(LocalOptimizer):
    """A pattern is `(op, *patterns)`, a name, a number, or `{"pattern": p, "constraint": f}`."""

    def __init__(
        self,
        in_pattern: Any,
        out_pattern: Any,
        allow_multiple_clients: bool = False,
        skip_identities_fn: Any = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        self.in_pattern, self.out_pattern = in_pattern, out_pattern
        self.allow_multiple_clients, self.skip = allow_multiple_clients, skip_identities_fn
        self.__name__ = name or f"{in_pattern} -> {out_pattern}"

    def _matches(self, pattern: Any, x: Variable, bound: dict[str, Variable], free: bool) -> bool:
        """`free` lets `x` have other uses."""
        if isinstance(pattern, dict):
            allowed = pattern.get("constraint", lambda x: True)(x)
            free = free or pattern.get("allow_multiple_clients", False)
            return allowed and self._matches(pattern["pattern"], x, bound, free)
        if isinstance(pattern, str):
            return bound.setdefault(pattern, x) is x
        if not isinstance(pattern, list | tuple):
            wanted = uniform_value(pattern) if isinstance(pattern, Variable) else pattern
            return wanted is not None and bool(uniform_value(x) == wanted)
        op, *parts = pattern
        is_match = x.owner is not None and x.owner.op == op and len(parts) == len(x.operands)
        if not is_match or not (free or len(x.clients) < 2):
            inner = self.skip(x) if self.skip else None
            return inner is not None and self._matches(pattern, inner, bound, free)
        pairs = zip(parts, x.operands, strict=True)
        return all(self._matches(p, y, bound, self.allow_multiple_clients) for p, y in pairs)

    def _built(self, pattern: Any, bound: dict[str, Variable]) -> Any:
        if isinstance(pattern, list | tuple):
            return pattern[0](*(self._built(part, bound) for part in pattern[1:]))
        return bound[pattern] if isinstance(pattern, str) else pattern

    def transform(self, node: Apply) -> Any:
        bound: dict[str, Variable] = {}
        first, *others = node.outputs
        found = not others and self._matches(self.in_pattern, first, bound, True)
        return found and [self._built(self.out_pattern, bound)]


class NavigatorOptimizer(Optimizer):
    """Applies local optimisers. `failure_callback` handles their errors, which else propagate."""

    def __init__(
        self, local_opt: Any, ignore_newtrees: Any = "auto", failure_callback: Any = None
    ) -> None:
        self.local_opt, self.failure_callback = local_opt, failure_callback
        self.ignore_newtrees = ignore_newtrees is True

    @staticmethod
    def warn(exc: Exception, nav: Any, repl_pairs: Any, local_opt: Any, node: Apply) -> None:
        _report(exc, local_opt)

    @staticmethod
    def warn_inplace(exc: Exception, nav: Any, repl_pairs: Any, local_opt: Any, node: Any) -> None:
        if not isinstance(exc, InconsistencyError):
            _report(exc, local_opt)

    @staticmethod
    def warn_ignore(*details: Any) -> None:
        """Says nothing."""

    def add_requirements(self, fgraph: FunctionGraph) -> None:
        if self.local_opt:
            self.local_opt.add_requirements(fgraph)

    def process_node(self, fgraph: FunctionGraph, node: Apply, lopt: Any = None) -> bool:
        """Whether the graph changed."""
        local, before, pairs = lopt or self.local_opt, fgraph.changes, []
        try:
            with attributed_to(node.origin):
                pairs = _replacements(local, node)
                fgraph.replace_all_validate(pairs, local)
        except Exception as error:
            if self.failure_callback is None:
                raise
            self.failure_callback(error, self, pairs, local, node)
        return fgraph.changes != before


def _replacements(local: LocalOptimizer, node: Apply) -> list[tuple[Variable, Variable]]:
    answer = local.transform(node)
    if answer is None or answer is False:
        return []
    if isinstance(answer, dict):
        return [pair for pair in answer.items() if pair[0] != "remove"]
    if not isinstance(answer, list | tuple) or len(answer) != len(node.outputs):
        raise OpProtocolError(f"{local} must give False, or a list with an item for each output")
    pairs = list(zip(node.outputs, answer, strict=True))
    if any(new is None and old.clients for old, new in pairs):
        raise OpProtocolError(f"{local} gave None for an output that is used")
    return [(old, new) for old, new in pairs if new is not None]


def _require_progress(uses: int, limit: float, culprit: Any) -> None:
    if uses > limit:
        raise InconsistencyError(f"{culprit} keeps changing the graph; it was used {uses} times")


class TopoOptimizer(NavigatorOptimizer):
    """One pass over the nodes and, unless `ignore_newtrees`, over those that it adds."""

    def __init__(
        self,
        local_opt: Any,
        order: str = "in_to_out",
        ignore_newtrees: bool = False,
        failure_callback: Any = None,
    ) -> None:
        if order not in ("in_to_out", "out_to_in"):
            raise ValueError(f"order is in_to_out or out_to_in, not {order!r}")
        super().__init__(local_opt, ignore_newtrees, failure_callback)
        self.order = order

    def apply(self, fgraph: FunctionGraph) -> None:
        pending = fgraph.toposort()[:: -1 if self.order == "in_to_out" else 1]
        uses, limit = 0, 1000 + 100 * len(pending)
        follower = SimpleNamespace(on_import=lambda _, node, reason: pending.append(node))
        if not self.ignore_newtrees:
            fgraph.attach_feature(follower)
        try:
            while pending:
                if (node := pending.pop()) in fgraph.apply_nodes:
                    uses += self.process_node(fgraph, node)
                    _require_progress(uses, limit, self.local_opt)
        finally:
            fgraph.remove_feature(follower)


class OpKeyOptimizer(TopoOptimizer):
    def __init__(
        self, local_opt: Any, ignore_newtrees: bool = False, failure_callback: Any = None
    ) -> None:
        super().__init__(local_opt, "out_to_in", ignore_newtrees, failure_callback)


def _in_order(order: str, *local_opts: Any, name: str | None = None, **options: Any) -> Any:
    options.setdefault("failure_callback", TopoOptimizer.warn_inplace)
    local = local_opts[0] if len(local_opts) == 1 else LocalOptGroup(*local_opts)
    result = TopoOptimizer(local, order, **options)
    vars(result)["__name__"] = name or str(local)
    return result


in2out = functools.partial(_in_order, "in_to_out")
out2in = functools.partial(_in_order, "out_to_in")


class EquilibriumOptimizer(NavigatorOptimizer):
    """Applies local and global optimisers until none changes anything."""

    def __init__(
        self,
        optimizers: Iterable[Any],
        failure_callback: Any = None,
        ignore_newtrees: bool = True,
        tracks_on_change_inputs: bool = False,
        max_use_ratio: float | None = None,
        final_optimizers: Iterable[Any] | None = None,
        cleanup_optimizers: Iterable[Any] | None = None,
    ) -> None:
        super().__init__(None, ignore_newtrees, failure_callback)
        self.optimizers = [*optimizers, *(final_optimizers or ()), *(cleanup_optimizers or ())]
        self.max_use_ratio = max_use_ratio or config.optdb.max_use_ratio

    def add_requirements(self, fgraph: FunctionGraph) -> None:
        for item in self.optimizers:
            item.add_requirements(fgraph)

    def apply(self, fgraph: FunctionGraph) -> None:
        locals_ = [item for item in self.optimizers if isinstance(item, LocalOptimizer)]
        limit = self.max_use_ratio * max(len(fgraph.apply_nodes), 10)
        uses: Counter[Any] = Counter()
        before = None
        while before != fgraph.changes:
            before = fgraph.changes
            for item in self.optimizers:
                if not isinstance(item, LocalOptimizer):
                    item.apply(fgraph)
                    uses[item] += fgraph.changes != before
            for node in reversed(fgraph.toposort()):
                for local in locals_:
                    if node in fgraph.apply_nodes and _is_tracked(local, node.op):
                        uses[local] += self.process_node(fgraph, node, local)
            for culprit, count in uses.most_common(1):
                _require_progress(count, limit, culprit)


def copy_stack_trace(from_var: Any, to_var: Any) -> Any:
    """Blame the line that built `from_var` for `to_var` too. Either may be a list."""
    sources, targets = (v if isinstance(v, list | tuple) else [v] for v in (from_var, to_var))
    for origin in [x.owner.origin for x in sources if x.owner][:1]:
        for y in targets:
            if y.owner:
                y.owner.origin = origin
    return to_var
