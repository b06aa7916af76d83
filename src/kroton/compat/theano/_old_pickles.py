"""Loading the variables, graphs and functions that Theano itself pickled.

A pickle's objects arrive in any order, so a node is translated only when it is first used. A model
whose graphs hold an operation with no translation thus still loads, and gives its parameters.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from kroton.config import config
from kroton.control.call import OpFromGraph
from kroton.errors import UnsupportedError
from kroton.graph.op import Op, Primitive
from kroton.graph.shared import SharedVariable
from kroton.graph.variable import Apply, Constant, Origin, Variable
from kroton.ops.cloning import blank_like
from kroton.ops.elemwise import Elemwise as _Function
from kroton.ops.promotion import cast

from ._door import door
from ._old_ops import INERT, TRANSLATIONS
from .compile import In, function, function_module
from .gof.type import Generic
from .tensor import var
from .tensor.elemwise import Elemwise
from .tensor.sharedvar import TensorSharedVariable

_ADVICE = "build the model again, and copy the values of the loaded shared variables into it"
_translations: dict[type, Callable[..., Any]] = {}


class _Record:
    """Holds the attributes of an object for which kroton has no class."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kind = type(self)
        raise UnsupportedError(f"kroton has {kind.__module__}.{kind.__name__} only to load pickles")

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})


def _module(path: str) -> ModuleType:
    name = f"theano.{path}"
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return sys.modules.setdefault(name, ModuleType(name))


def _named(path: str, name: str) -> Any:
    """The class that a pickle gets by this name."""
    module = _module(path)
    if name not in vars(module):
        setattr(module, name, type(name, (_Record,), {"__module__": module.__name__}))
    return getattr(module, name)


def _allow_shells(kind: type) -> None:
    """From protocol 2, a pickle calls `__new__` with no arguments."""
    build: Any = kind.__new__

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        return build(cls, *args, **kwargs) if args or kwargs else object.__new__(cls)

    kind.__new__ = staticmethod(new)  # type: ignore[method-assign,assignment]


def _translation(op: Any) -> Callable[..., Any]:
    if type(op) in _translations:
        return lambda *operands: _translations[type(op)](SimpleNamespace(**vars(op)), *operands)
    if isinstance(op, _OldElemwise):
        return op
    if isinstance(op, Op) and type(op).__module__.partition(".")[0] not in ("kroton", "theano"):
        return op
    if isinstance(op, Primitive) and set(getattr(op, "__match_args__", ())) <= set(vars(op)):
        return op
    if "output_types_preference" in vars(op) and not isinstance(op, _Record):
        return type(op)()
    raise UnsupportedError(
        f"kroton cannot run the {type(op).__name__} in a graph that Theano pickled; {_ADVICE}"
    )


class _OldElemwise(Op):
    """A function such as `tanh`, which a model may also hold as its activation."""

    scalar_op: Any

    def __call__(self, *operands: Any, **options: Any) -> Any:
        return _translation(self.scalar_op)(*operands, **options)


class _OldOp(OpFromGraph):
    """The operation of one node, which becomes a graph when that is first needed."""

    def __init__(self, op: Any, node: Apply) -> None:
        self.name, self._old = type(op).__name__, (op, node)

    def __getattr__(self, name: str) -> Any:
        if name not in ("inner_inputs", "inner_outputs", "shared_inputs", "_pattern"):
            raise AttributeError(name)
        with config.change(test_values="off"):
            self._translate(*self._old)
        return vars(self)[name]

    @door
    def _translate(self, op: Any, node: Apply) -> None:
        inner = [blank_like(x) for x in node.inputs]
        pairs = zip(node.inputs, inner, strict=True)
        found = _translation(op)(*(x if isinstance(x, Constant) else blank for x, blank in pairs))
        results = zip(found if isinstance(found, list) else [found], node.outputs, strict=True)
        super().__init__(inner, [cast(new, old.dtype) for new, old in results], name=self.name)


def _set_node_state(node: Apply, state: dict[str, Any]) -> None:
    if "origin" not in state:
        op = state["op"]
        runs = isinstance(op, Op) and getattr(type(op), "perform", None) is not Op.perform
        runs = runs and not isinstance(op, Primitive) and type(op) not in _translations
        kept = {name: state[name] for name in ("inputs", "outputs")}
        origin = Origin("a graph that Theano pickled", 0)
        state = {**kept, "op": op if runs else _OldOp(op, node), "origin": origin}
    vars(node).update(state)


def _set_variable_state(x: Variable, state: dict[str, Any]) -> None:
    if "sizes" not in state:
        kind, name = state["type"], state["name"]
        if isinstance(kind, Generic):
            kind.holds = object
        if (box := state.pop("container", None)) is not None:
            options = {"strict": box.strict, "allow_downcast": box.allow_downcast}
            SharedVariable.__init__(x, kind, box.storage[0], name, borrow=True, **options)  # type: ignore[arg-type]
        elif "data" in state:
            Constant.__init__(x, kind, state.pop("data"), name)  # type: ignore[arg-type]
        else:
            Variable.__init__(x, kind)
        for unused in ("fgraph", "clients"):
            state.pop(unused, None)
    vars(x).update(state)


def _set_elemwise_state(op: Any, state: dict[str, Any]) -> None:
    if "scalar_op" in state:
        object.__setattr__(op, "__class__", _OldElemwise)
        state = {"scalar_op": state["scalar_op"]}
    vars(op).update(state)


def _constructor_FunctionMaker(options: dict[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(**options)


def _constructor_Function(maker: Any, storage: Any, values: Any, trust_input: bool = False) -> Any:
    """Compile the graph that the user gave to Theano again, and drop the optimised one."""
    inputs, updates, givens = [], {}, {}
    for entry, value in zip(maker.inputs, values, strict=True):
        given = vars(entry)
        x = given["variable"]
        if given.get("shared") or isinstance(x, SharedVariable):
            if not isinstance(x, SharedVariable):
                givens[x] = x = SharedVariable(x.type, value, x.name)
            if given["update"] is not None:
                updates[x] = given["update"]
        else:
            options = {name: given[name] for name in ("name", "update", "strict", "allow_downcast")}
            inputs.append(In(x, value=given["value"], **options))
    outputs = [vars(entry)["variable"] for entry in maker.outputs]
    if keys := getattr(maker, "output_keys", None):
        results: Any = dict(zip(keys, outputs, strict=True))
    elif getattr(maker, "return_none", False):
        results = None
    else:
        results = outputs[0] if getattr(maker, "unpack_single", False) else outputs
    options = {"no_default_updates": True, "on_unused_input": "ignore"}
    return function(inputs, results, updates=updates, givens=givens, **options)


for _path, _rule in TRANSLATIONS.items():
    _translations[_named(*_path.rsplit(".", 1))] = _rule
for _path, _names in INERT.items():
    for _name in _names.split():
        _named(_path, _name)
for _kind in (Elemwise, _named("tensor.elemwise", "DimShuffle")):
    _allow_shells(_kind)
for _kind, _setter in (
    (Apply, _set_node_state),
    (Elemwise, _set_elemwise_state),
    (Variable, _set_variable_state),
):
    _kind.__setstate__ = _setter
vars(var).setdefault("TensorConstantSignature", type("TensorConstantSignature", (tuple,), {}))
vars(function_module).update(
    _constructor_Function=_constructor_Function,
    _constructor_FunctionMaker=_constructor_FunctionMaker,
)
