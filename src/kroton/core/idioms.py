"""What to write in place of the names that a user of PyTorch or JAX will try first."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

_Class = TypeVar("_Class", bound=type)
_STEP = "call optimizer.updates(loss, params) within kt.jit, which differentiates and steps"
VALUES = "return the variable from a kt.jit function, which gives an array, or call .eval()"


def _rows(rows: Mapping[str, str]) -> dict[str, str]:
    return {name: remedy for names, remedy in rows.items() for name in names.split()}


OF_VARIABLES = _rows(
    {
        "backward": f"write kt.grad(loss, x), or {_STEP}",
        "detach": "write kt.zero_grad(x)",
        "at": "write kt.set_subtensor(x[i], y) or kt.inc_subtensor(x[i], y)",
        "item numpy tolist": VALUES,
        "unsqueeze": "write kt.expand_dims(x, axis)",
        "view": "write x.reshape(shape)",
        "permute": "write x.transpose(axes)",
        "float long": "write x.astype(dtype)",
    }
)
OF_MODULES = _rows(
    {
        "state_dict": "write model.named_variables(), or io.save(path, model=model)",
        "load_state_dict": "write io.load(path, model=model), or io.load_pytorch",
        "register_buffer": "assign kt.shared(array) to an attribute",
        "zero_grad": _STEP,
    }
)
OF_OPTIMIZERS = _rows({"zero_grad": _STEP})
OF_KROTON = _rows(
    {
        "cat": "write kt.concatenate",
        "clamp": "write kt.clip",
        "no_grad": "nothing is recorded, so leave it out; kt.zero_grad(x) stops a gradient",
        "stop_gradient": "write kt.zero_grad",
        "randn manual_seed": "draw from kt.RandomStream(seed), and give each layer rng=",
    }
)
OF_NN = _rows(
    {
        **{
            name: f"use the function kt.{name.lower()} itself, which a Sequential takes too"
            for name in ("ELU", "GELU", "ReLU", "SiLU", "Sigmoid", "Softmax", "Softplus", "Tanh")
        },
        "CrossEntropyLoss": "write kt.cross_entropy(logits, labels).mean()",
        "MSELoss": "write ((y - target) ** 2).mean()",
        "ModuleList ModuleDict ParameterList ParameterDict": "use a plain list or dict",
        "BatchNorm1d BatchNorm2d BatchNorm3d": "nn.BatchNorm takes any rank",
        "functional": "the functions are in kroton itself, as kt.relu is",
    }
)


def refuse(owner: str, name: str, remedies: Mapping[str, str]) -> NoReturn:
    remedy = f"; {remedies[name]}" if name in remedies else ""
    raise AttributeError(f"{owner} has no attribute {name!r}{remedy}")


class _Absent:
    """Unlike `__getattr__`, it does not slow the reading of a class's other attributes."""

    def __init__(self, name: str, remedies: Mapping[str, str]) -> None:
        self.name, self.remedies = name, remedies

    def __get__(self, instance: Any, owner: type) -> Any:
        for base in owner.__mro__:  # A mixin that comes later may have it.
            found = vars(base).get(self.name, self)
            if not isinstance(found, _Absent):
                return found.__get__(instance, owner) if hasattr(found, "__get__") else found
        refuse(f"{owner.__name__!r} object", self.name, self.remedies)


def lacking(remedies: Mapping[str, str]) -> Callable[[_Class], _Class]:
    """A class decorator. Subclasses and instances may still define these names."""

    def names(self: object) -> list[str]:
        return [x for x in object.__dir__(self) if x not in remedies or hasattr(self, x)]

    def decorate(cls: _Class) -> _Class:
        for name in remedies:
            setattr(cls, name, _Absent(name, remedies))
        cls.__dir__ = names  # type: ignore[method-assign, assignment]
        return cls

    return decorate
