"""Gradients of graphs and of Python functions, behind one name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from kroton.core.op import as_tensor
from kroton.core.trees import flatten, map_leaves
from kroton.core.variable import Variable
from kroton.errors import ArgumentError
from kroton.functional.jitting import Jitted
from kroton.nn.module import Module
from kroton.ops.views import Identity
from kroton.transforms import autodiff, control

_ABSENT: Any = object()


def _is_function(item: Any) -> bool:
    return callable(item) and not isinstance(item, Variable)


def _marked(leaf: Any) -> Any:
    """A node of its own, so that other uses of the same value are held constant."""
    return leaf if leaf is None or isinstance(leaf, Module) else Identity()(as_tensor(leaf))


def _variables_of(argument: Any) -> Any:
    return map_leaves(lambda x: x.named_parameters() if isinstance(x, Module) else x, argument)


def _differentiated(
    function: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool = False,
    with_value: bool = False,
    derivative: Callable[..., Any] = autodiff.grad,
) -> Jitted:
    places = [argnums] if isinstance(argnums, int) else argnums
    if not isinstance(places, Sequence) or not all(isinstance(place, int) for place in places):
        raise ArgumentError(f"argnums must be a position or a tuple of them, not {argnums!r}")

    @functools.wraps(function, updated=())
    def differentiate(*given: Any, **kwargs: Any) -> Any:
        args = list(given)
        for place in set(places):
            if not -len(args) <= place < len(args):
                raise ArgumentError(f"argnums has {place}, and {len(args)} are given by position")
            args[place] = map_leaves(_marked, args[place])
        value = function(*args, **kwargs)
        if has_aux and not (isinstance(value, list | tuple) and len(value) == 2):
            raise ArgumentError(f"with has_aux, the function gives (cost, aux), not {value!r}")
        cost = value[0] if has_aux else value
        if isinstance(cost, list | tuple | dict):
            raise ArgumentError(
                "the function must give a scalar; for (cost, aux), pass has_aux"
                if derivative is autodiff.grad
                else "the function must give one tensor; stack its results"
            )
        leaves, structure = flatten(tuple(_variables_of(args[place]) for place in places))
        wrt = [x for x in leaves if x is not None]
        found = iter(derivative(as_tensor(cost), wrt, disconnected_inputs="ignore"))
        slopes = structure.rebuild([None if x is None else next(found) for x in leaves])
        slopes = slopes[0] if isinstance(argnums, int) else slopes
        if with_value:
            return value, slopes
        return (slopes, value[1]) if has_aux else slopes

    return Jitted(differentiate, function.static if isinstance(function, Jitted) else ())


def grad(
    cost: Any,
    wrt: Any = _ABSENT,
    *,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    known_grads: Any = None,
    consider_constant: Any = None,
    disconnected_inputs: str = "raise",
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Any:
    """The gradient of the scalar `cost` for each variable in `wrt`, with the nesting of `wrt`.

    Each has the type of its variable, but that of an integer is a float. The gradient through an
    integer result is zero. Formulas such as `log(softmax(x))` are differentiated in a stable form.

    `known_grads` maps variables to their whole gradients, and with it `cost` may be None. Nothing
    flows back past the variables in `consider_constant`. If the cost does not depend on a variable,
    `disconnected_inputs` says whether to "raise", "warn" or "ignore", and `return_disconnected`
    whether its gradient is "zero", "None" or "Disconnected". If a gradient passes through an
    operation that has none, `null_gradients` says whether to "raise" or "return" a `NullType`.

    >>> x, y = kt.scalar("x"), kt.scalar("y")
    >>> slopes = kt.grad(x * x * y, {"x": x, "y": y})
    >>> kt.function([x, y], slopes)(3, 2)
    {'x': array(12., dtype=float32), 'y': array(9., dtype=float32)}

    If `cost` is a function, so is the result: see `value_and_grad`, which also gives the value.

    >>> float(kt.grad(kt.grad(lambda x: x**3))(2.0))
    12.0
    """
    options = {
        "known_grads": known_grads,
        "consider_constant": consider_constant,
        "disconnected_inputs": disconnected_inputs,
        "return_disconnected": return_disconnected,
        "null_gradients": null_gradients,
    }
    if _is_function(cost):
        if [*options.values()] != [None, None, "raise", "zero", "raise"]:
            raise ArgumentError("the gradient of a function takes only argnums and has_aux")
        return _differentiated(cost, argnums if wrt is _ABSENT else wrt, has_aux, with_value=False)
    if wrt is _ABSENT or argnums != 0 or has_aux:
        raise ArgumentError(f"give the variables to differentiate {cost!r} for, as grad(cost, wrt)")
    return autodiff.grad(cost, wrt, **options)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Jitted:
    """A jitted function that gives the scalar `function(*args)`, and its gradient.

    That is for the argument at position `argnums`, with its nesting, or a tuple for several. A
    module's gradient is a dict like its `named_parameters()`. With `has_aux`, `function` gives
    `(cost, aux)`, and that pair is the value; `grad` then gives `(gradient, aux)`.

    >>> kt.value_and_grad(lambda x, y: (x * y).sum(), 1)(np.array([1.0, 2.0]), np.ones(2))
    (array(3.), array([1., 2.]))
    """
    if not _is_function(function):
        raise ArgumentError(f"value_and_grad takes a function, not {function!r}; see grad")
    return _differentiated(function, argnums, has_aux, with_value=True)


def _of_graph_or_function(
    derivative: Callable[..., Any], y: Any, wrt: Any, constants: Any, disconnected: str
) -> Any:
    name = derivative.__name__
    if _is_function(y):
        if constants is not None or disconnected != "raise":
            raise ArgumentError(f"the {name} of a function takes only the position of an argument")
        return _differentiated(y, 0 if wrt is _ABSENT else wrt, derivative=derivative)
    if wrt is _ABSENT:
        raise ArgumentError(f"give the variables to differentiate {y!r} for, as {name}(y, wrt)")
    return derivative(y, wrt, consider_constant=constants, disconnected_inputs=disconnected)


def jacobian(
    y: Any, wrt: Any = _ABSENT, *, consider_constant: Any = None, disconnected_inputs: str = "raise"
) -> Any:
    """The derivative of each element of `y` for each variable in `wrt`, with the nesting of `wrt`.

    That for `x` has the shape `(*y.shape, *x.shape)`. It costs a backward pass for each element of
    `y` or, if those are far fewer, a forward pass for each element of `wrt`. So prefer `Rop` or
    `Lop` if only a product is needed. The options are those of `grad`.

    >>> x = kt.vector("x")
    >>> kt.jacobian(x * x[0], x).eval({x: [2, 3]})
    array([[4., 0.],
           [3., 2.]], dtype=float32)

    If `y` is a function, so is the result, and `wrt` is the position of an argument (0).

    >>> kt.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    return _of_graph_or_function(control.jacobian, y, wrt, consider_constant, disconnected_inputs)


def hessian(
    cost: Any,
    wrt: Any = _ABSENT,
    *,
    consider_constant: Any = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The second derivatives of the scalar `cost` for each variable in `wrt`, nested like `wrt`.

    That for `x` has the shape `(*x.shape, *x.shape)`. The block that mixes two variables is
    `jacobian(grad(cost, a), b)`. The options are those of `grad`.

    >>> x = kt.vector("x")
    >>> kt.hessian(x[0] ** 2 * x[1], x).eval({x: [2, 3]})
    array([[6., 4.],
           [4., 0.]], dtype=float32)

    If `cost` is a function, so is the result, as with `jacobian`.
    """
    return _of_graph_or_function(control.hessian, cost, wrt, consider_constant, disconnected_inputs)
