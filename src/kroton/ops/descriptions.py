"""The signatures and docstrings of the public elementwise functions."""

from __future__ import annotations

import inspect

_DOMAINS = {
    "float": "Integers become floats.",
    "integer": "It takes only integers and booleans.",
    "comparison": "The result is boolean.",
}


def signature(parameters: str, arity: int, variadic: bool) -> inspect.Signature:
    usual = ["x"] if arity == 1 else [f"x{number + 1}" for number in range(arity)]
    names = parameters.split() or usual
    listed = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    if variadic:
        listed.append(inspect.Parameter("more", inspect.Parameter.VAR_POSITIONAL))
    return inspect.Signature(listed, return_annotation="Variable")


def docstring(name: str, summary: str, arity: int, variadic: bool, domain: str) -> str:
    notes = ["It applies to each element of a variable, an array or a number."]
    if arity > 1:
        notes = ["It applies element by element, to operands that broadcast and promote together."]
    if variadic:
        notes.append("Further operands are combined from left to right.")
    if domain in _DOMAINS and name not in ("isinf", "isnan"):
        notes.append(_DOMAINS[domain])
    return "\n".join([summary, "", *notes])
