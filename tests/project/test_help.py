"""What `help` and `inspect.signature` show of compiled and elementwise functions."""

import inspect
import pickle
import pydoc

import pytest

import kroton as kt
from kroton.ops.elemwise import Elemwise


def test_help_shows_the_signature():
    x, rate, total = kt.matrix("x"), kt.scalar("rate"), kt.shared(0.0, "total")
    updates = {total: total + rate}
    step = kt.function([x, kt.In(rate, value=0.5)], x * rate, updates=updates, name="step")
    step["rate"] = 2.0
    for f in (step, pickle.loads(pickle.dumps(step))):
        signature = inspect.signature(f)
        assert list(signature.parameters) == ["x", "rate"]
        assert signature.parameters["x"].annotation == signature.return_annotation == x.type
        assert signature.parameters["rate"].default == 2
        shown = pydoc.render_doc(f)
        assert "step(x: TensorType(float32, (None, None)), rate" in shown
        assert "Each call updates total." in shown
    assert "A compiled graph" in pydoc.render_doc(kt.Function)
    assert "backend" in inspect.signature(kt.Function).parameters


def test_inputs_without_a_usable_name_go_by_position():
    a, b, c, d, e, f = map(kt.scalar, ["arg1", None, "lambda", "twin", "twin", "last"])
    nested = {"w": kt.vector()}
    total = kt.function([a, b, c, d, e, nested, f], a + b + c + d + e + f + nested["w"])
    parameters = inspect.signature(total).parameters
    assert list(parameters) == ["arg1", "arg1_", "arg2", "arg3", "arg4", "arg5", "last"]
    assert [p.kind == p.POSITIONAL_ONLY for p in parameters.values()] == [True] * 6 + [False]
    assert parameters["arg5"].annotation == {"w": nested["w"].type}


def test_a_binary_function_shows_two_parameters():
    assert len(inspect.signature(kt.add).parameters) >= 2
    assert [*inspect.signature(kt.subtract).parameters] == ["x1", "x2"]
    assert [*inspect.signature(kt.where).parameters] == ["condition", "x1", "x2"]
    assert "The natural logarithm" in pydoc.render_doc(kt.log)


def test_every_elementwise_function_describes_itself():
    functions = {f for f in vars(kt).values() if isinstance(f, Elemwise)}
    assert len({f.__doc__ for f in functions} - {None}) == len(functions) > 70
    for f in functions:
        assert getattr(kt, f.__name__) is f
        inspect.signature(f).bind(*range(f.scalar.arity))
        with pytest.raises(TypeError):
            inspect.signature(f).bind(*range(f.scalar.arity - 1))
