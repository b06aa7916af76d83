"""Loading the variables, graphs and functions that Theano itself pickled.

A pickle's objects arrive in any order, so a node is translated only when it is first used. A model
whose graphs hold an operation with no translation thus still loads, and gives its parameters.
"""

from __future__ import annotations

import functools
import importlib
import sys
from abc import ABC
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import kroton as kt
from kroton import Constant, Op, OpFromGraph, SharedVariable, Variable
from kroton.config import config
from kroton.errors import UnsupportedError
from kroton.extend.graph import Origin, blank_like
from kroton.extend.primitives import Primitive

from ._door import door
from ._old_ops import INERT, TRANSLATIONS
from .compile import In, Mode, function, function_module
from .gof import graph, utils
from .gof.graph import Apply
from .gof.type import Generic
from .scalar.basic import Composite
from .scalar.types import Scalar
from .tensor._composed import Composed
from .tensor.elemwise import Elemwise
from .tensor.raw_random import RandomFunction
from .tensor.subtensor import Subtensor

_ADVICE = "build the model again, and copy the values of the loaded shared variables into it"
_SCALAR_MODULES = ("theano.scalar.", "theano.tensor.nnet.sigm")
_translations: dict[type, Callable[..., Any]] = {}


class _Record:
    """Holds the attributes of an object for which kroton has no class."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kind = type(self)
        raise UnsupportedError(f"kroton has {kind.__module__}.{kind.__name__} only to load pickles")

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})


class _Signature(tuple[Any, ...]):
    """A constant's type and array, which Theano's optimiser used as a key."""

    __module__, __qualname__ = "theano.tensor.var", "TensorConstantSignature"
    __hash__ = object.__hash__


@functools.cache
def record(module: str, name: str) -> type:
    """What the import hook gives to a pickle that names a class which is not here."""
    return type(name, (_Record,), {"__module__": module})


def _module(path: str) -> ModuleType:
    name = f"theano.{path}"
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return sys.modules.setdefault(name, ModuleType(name))


def _named(path: str, name: str) -> Any:
    """The class that a pickle gets by this name."""
    module = _module(path)
    return vars(module).setdefault(name, record(module.__name__, name))


def _allow_shells(kind: type) -> None:
    """From protocol 2, a pickle calls `__new__` with no arguments."""
    build: Any = kind.__new__

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        return build(cls, *args, **kwargs) if args or kwargs else object.__new__(cls)

    kind.__new__ = staticmethod(new)  # type: ignore[method-assign,assignment]


def _translation(op: Any) -> Callable[..., Any]:
    if type(op) in _translations:
        return lambda *operands: _translations[type(op)](SimpleNamespace(**vars(op)), *operands)
    if isinstance(op, _OldElemwise | FunctionType):
        return op
    if isinstance(op, Op) and type(op).__module__.partition(".")[0] not in ("kroton", "theano"):
        return op
    if isinstance(op, Primitive) and set(getattr(op, "__match_args__", ())) <= set(vars(op)):
        return op
    if type(op).__module__.startswith(_SCALAR_MODULES) and not isinstance(op, _Record | Composite):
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
            return self.op_protocol.member(self, name)
        with config.change(test_values="off"):
            self._translate(*self._old)
        return vars(self)[name]

    @door
    def _translate(self, op: Any, node: Apply) -> None:
        inner = [blank_like(x) for x in node.inputs]
        pairs = zip(node.inputs, inner, strict=True)
        found = _translation(op)(*(x if isinstance(x, Constant) else blank for x, blank in pairs))
        results = zip(found if isinstance(found, list) else [found], node.outputs, strict=True)
        super().__init__(inner, [kt.astype(new, old.dtype) for new, old in results], name=self.name)


class scratchpad(ABC):  # noqa: B024
    """A tag. The protocols before 2 cannot make a `SimpleNamespace` from Theano's pickle."""

    __module__ = "theano.gof.utils"

    def __init__(self, **notes: Any) -> None:
        vars(self).update(notes)


def _set_node_state(node: Apply, state: dict[str, Any]) -> None:
    op = state["op"]
    perform = getattr(type(op), "perform", None)
    runs = isinstance(op, Op) and perform not in (Op.perform, Composed.perform)
    is_engines = type(op).__module__.partition(".")[0] == "kroton"
    if not runs or is_engines or type(op) in _translations:
        op = _OldOp(op, node)
    origin = Origin("a graph that Theano pickled", 0)
    vars(node).update(op=op, inputs=state["inputs"], outputs=state["outputs"], origin=origin)


def _set_variable_state(x: Any, state: dict[str, Any]) -> None:
    kind, name = state["type"], state["name"]
    if isinstance(kind, Generic):
        kind.holds = object
    if (box := state.pop("container", None)) is not None:
        options = {"strict": box.strict, "allow_downcast": box.allow_downcast}
        SharedVariable.__init__(x, kind, box.storage[0], name, borrow=True, **options)
    elif "data" in state:
        Constant.__init__(x, kind, state.pop("data"), name)
    else:
        Variable.__init__(x, kind)
    vars(x).update({key: state[key] for key in state if key not in ("fgraph", "clients")})


def _set_elemwise_state(op: Any, state: dict[str, Any]) -> None:
    if type(op).__module__.startswith("theano."):
        object.__setattr__(op, "__class__", _OldElemwise)
        op.scalar_op = state["scalar_op"]
    else:  # A user's subclass keeps its methods.
        vars(op).update(state, scalar_op=_translation(state["scalar_op"]))


def _name_functions() -> None:
    """Pickle finds a function by its name, and a wrapper has that of the function it wraps."""
    for path, module in list(sys.modules.items()):
        members = vars(module).items() if path.startswith("theano.") else ()
        for name, member in members:
            if isinstance(member, FunctionType) and not name.startswith("_"):
                home = getattr(sys.modules.get(member.__module__), "__dict__", {})
                if home.get(member.__qualname__) is not member:
                    member.__module__, member.__qualname__ = path, name


def _is_sequence(state: Any) -> bool:
    return isinstance(state, tuple | list)


def _set_attributes(instance: Any, state: dict[str, Any]) -> None:
    vars(instance).update(state)


def _accept_old_state(kind: type, is_old: Callable[[Any], bool], build: Callable[..., Any]) -> None:
    """Let `build(instance, state)` take Theano's states of a class that kroton also pickles."""
    usual = getattr(kind, "__setstate__", _set_attributes)

    def set_state(instance: Any, state: Any) -> None:
        (build if is_old(state) else usual)(instance, state)

    kind.__setstate__ = set_state  # type: ignore[attr-defined]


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
    results: Any = maker.outputs
    if isinstance(results, list | tuple):
        results = [vars(entry)["variable"] for entry in results]
        if keys := getattr(maker, "output_keys", None):
            results = dict(zip(keys, results, strict=True))
        elif getattr(maker, "unpack_single", False):
            results = results[0]
    elif results is not None:
        results = vars(results)["variable"]
    if getattr(maker, "return_none", False):
        results = None
    options = {"no_default_updates": True, "on_unused_input": "ignore"}
    return function(inputs, results, updates=updates, givens=givens, **options)


for _path, _rule in TRANSLATIONS.items():
    _translations[_named(*_path.rsplit(".", 1))] = _rule
for _path, _names in INERT.items():
    for _name in _names.split():
        _named(_path, _name)
for _kind in (
    Elemwise,
    _named("ifelse", "IfElse"),
    _named("tensor.elemwise", "DimShuffle"),
    Subtensor,
):
    _allow_shells(_kind)
_accept_old_state(Apply, lambda state: "origin" not in state, _set_node_state)
_accept_old_state(graph.Variable, lambda state: "sizes" not in state, _set_variable_state)
_accept_old_state(Elemwise, lambda state: "scalar_op" in state, _set_elemwise_state)
_accept_old_state(
    Scalar, lambda state: "shape" not in state, lambda t, state: t.__init__(state["dtype"])
)
_accept_old_state(Mode, _is_sequence, lambda mode, state: mode.__init__())
_accept_old_state(RandomFunction, _is_sequence, lambda op, state: op.__init__(*state))
scratchpad.register(SimpleNamespace)
vars(utils).update(scratchpad=scratchpad, Scratchpad=scratchpad)
vars(_module("tensor.var")).setdefault("TensorConstantSignature", _Signature)
vars(function_module).update(
    _constructor_Function=_constructor_Function,
    _constructor_FunctionMaker=_constructor_FunctionMaker,
)
_name_functions()
