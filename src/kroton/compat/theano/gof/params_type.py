"""Bundles of an operation's attributes, which `perform` and C code get at run time."""

from __future__ import annotations

from typing import Any

from kroton.errors import ArgumentError, GraphTypeError
from kroton.extend.protocol import c_form

from .type import EnumType, Type


class Params(dict[str, Any]):
    def __init__(self, params_type: ParamsType, **kwargs: Any) -> None:
        if missing := set(params_type.fields) - set(kwargs):
            raise ArgumentError(f"these parameters have no value: {', '.join(sorted(missing))}")
        super().__init__(kwargs)
        vars(self).update(kwargs)


class ParamsType(Type):
    """`ParamsType(a=int32)` takes `op.a`, and shows it as `params.a`, or in C as `params->a`."""

    def __init__(self, **kwargs: Type) -> None:
        for name, kind in kwargs.items():
            if not isinstance(kind, Type):
                raise GraphTypeError(f"the parameter {name} needs a type, not {kind!r}")
            vars(self).update(kind.values if isinstance(kind, EnumType) else {})
        self._kinds = dict(sorted(kwargs.items()))
        self.fields, self.types = tuple(self._kinds), tuple(self._kinds.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ParamsType) and other._kinds == self._kinds

    def __hash__(self) -> int:
        return hash((self.fields, self.types))

    def has_type(self, theano_type: Type) -> bool:
        return theano_type in self.types

    def get_type(self, field_name: str) -> Type:
        return self._kinds[field_name]

    def extended(self, **kwargs: Type) -> ParamsType:
        return ParamsType(**self._kinds | kwargs)

    def get_params(self, *objects: Any, **kwargs: Any) -> Params:
        """Later objects win over earlier ones, and keywords over all."""
        found = {n: getattr(o, n) for o in objects for n in self.fields if hasattr(o, n)}
        return self.filter(Params(self, **found | kwargs))

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = True) -> Any:
        values = {}
        for name, kind in self._kinds.items():
            field = kind.filter(getattr(value, name), strict, allow_downcast)
            values[name] = field[()] if getattr(field, "shape", None) == () else field
        return Params(self, **values)

    def _forms(self) -> list[tuple[str, Any]]:
        return [(field, c_form(kind)) for field, kind in self._kinds.items()]

    def c_support_code(self) -> list[str]:
        return [kind.c_support_code() for kind in self.types if hasattr(kind, "c_support_code")]

    def c_declare(self, name: str, sub: Any) -> str:
        """A struct with a method for each direction, in which the fields go by their own names."""
        failing = {"fail": "{ return 1; }"}
        members, extract, cleanup = [], [], []
        for field, form in self._forms():
            members.append(form.c_declare(field, failing))
            extract.append(f'{{ PyObject* py_{field} = PyDict_GetItemString(all_, "{field}");')
            extract.append(form.c_extract(field, failing) + "\n}")
            cleanup.append(form.c_cleanup(field, failing))
        parts = [*members, "int extract(PyObject* all_) {", *extract, "return 0; }"]
        parts += ["void cleanup() {", *cleanup, "}"]
        return "\n".join(
            ["struct {", *parts, f"}} {name}_fields = {{}}, *{name} = &{name}_fields;"]
        )

    def c_extract(self, name: str, sub: Any) -> str:
        return f"if ({name}->extract(py_{name})) {sub['fail']}"

    def c_cleanup(self, name: str, sub: Any) -> str:
        return f"{name}->cleanup();"
