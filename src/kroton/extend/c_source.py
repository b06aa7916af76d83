"""The extension module around the `c_code` of a user's operation."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable
from typing import Any

from kroton.core.types import TensorType
from kroton.core.variable import Apply, Variable
from kroton.extend.c_build import MODULE, build
from kroton.extend.c_types import PRELUDE, CArray, CObject, c_form

_NODE, _PARAMS = "node_0", "params_0"

_TEMPLATE = """
{prelude}
{support}
struct Node {{
{members}
int start(PyObject* arguments) {{
    int failed = 0;
    {start}
    return failed;
}}
PyObject* run(PyObject* arguments) {{
    int failed = 0;
    PyObject* results = PyList_New(0);
    if (!results) return NULL;
    {run}
    if (failed || PyErr_Occurred()) Py_CLEAR(results);
    return results;
}}
~Node() {{ {finish} }}
}};
static PyObject* checked(PyObject* result) {{
    if (!result && !PyErr_Occurred())
        PyErr_SetString(PyExc_RuntimeError, "an operation's C code failed, and set no error");
    return result;
}}
static PyObject* run_node(PyObject* self, PyObject* arguments) {{
    return checked(((Node*)PyCapsule_GetPointer(self, NULL))->run(arguments));
}}
static void drop_node(PyObject* self) {{ delete (Node*)PyCapsule_GetPointer(self, NULL); }}
static PyMethodDef run_method = {{"run", run_node, METH_VARARGS, NULL}};
static PyObject* new_node(PyObject*, PyObject* arguments) {{
    Node* node = new Node();
    if (node->start(arguments)) return checked(NULL);
    PyObject* self = PyCapsule_New(node, NULL, drop_node);
    PyObject* run = self ? PyCFunction_New(&run_method, self) : NULL;
    Py_XDECREF(self);
    return run;
}}
static PyMethodDef module_methods[] = {{{{"instantiate", new_node, METH_VARARGS, NULL}}, {{NULL}}}};
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{module}", NULL, -1, module_methods}};
PyMODINIT_FUNC PyInit_{module}(void) {{
    import_array();
    {initialise}
    return PyModule_Create(&definition);
}}
"""


def _ask(owner: Any, method: str, *arguments: Any) -> list[Any]:
    """What an optional method gives, as a list. Some take a compiler, which they may ignore."""
    function = getattr(owner, method, None)
    if function is None:
        return []
    if not arguments and inspect.signature(function).parameters:
        arguments = (None,)
    try:
        answer = function(*arguments)
    except NotImplementedError:
        return []
    return [answer] if isinstance(answer, str | int) else list(answer or ())


def _text(owner: Any, method: str, *arguments: Any) -> str:
    return "\n".join(_ask(owner, method, *arguments))


def _gathered(owners: Iterable[Any], method: str, *, distinct: bool = True) -> list[Any]:
    answers = dict.fromkeys(tuple(_ask(owner, method)) for owner in owners)
    items = [item for answer in answers for item in answer]
    return list(dict.fromkeys(items)) if distinct else items


def _failing_to(label: str) -> dict[str, Any]:
    return {"fail": f"{{ failed = 1; goto {label}; }}", "params": _PARAMS, "id": 0}


def _holding(form: Any, name: str, position: int | None, inside: str) -> str:
    """`inside`, with the variable `name` in scope: an argument or, with no position, a result."""
    sub = _failing_to(f"drop_{name}")
    source = "Py_None" if position is None else f"PyTuple_GET_ITEM(arguments, {position})"
    fill = (form.c_init if position is None else form.c_extract)(name, sub)
    return f"""{{
    PyObject* py_{name} = {source}; Py_INCREF(py_{name});
    {form.c_declare(name, sub)}
    {{ {fill}\n}}
    {{ {inside}\n}}
    drop_{name}: {{ {_text(form, "c_cleanup", name, sub)}\n}}
    Py_XDECREF(py_{name});
    }}"""


def _run(node: Apply, code: Callable[..., str], forms: list[Any], params: list[Any]) -> str:
    names = [f"V{number}_" for number in range(len(forms))]
    count, sub = len(node.inputs), _failing_to("done")
    arguments = (node, _NODE, names[:count], names[count:], sub)
    text, cleanup = code(*arguments), _text(node.op, "c_code_cleanup", *arguments)
    # The cleanup sees the code's own variables. Without one, a block lets `fail` jump past them.
    text = f"{text}\ndone:;\n{cleanup}" if cleanup else f"{{ {text}\n}}\ndone:;"
    text = f"{{ {text}\n}}"
    for form, name in zip(forms[count:], names[count:], strict=True):
        sync = form.c_sync(name, _failing_to(f"drop_{name}"))
        text += f"\nif (!failed) {{ {{ {sync}\n}} PyList_Append(results, py_{name}); }}"
    for position, (form, name) in reversed(list(enumerate(zip(forms, names, strict=True)))):
        text = _holding(form, name, position if position < count else None, text)
    return _holding(params[0], _PARAMS, count, text) if params else text


def _arguments(owners: list[Any]) -> list[str]:
    arguments = _gathered(owners, "c_compile_args", distinct=False)
    arguments += [f"-I{os.path.abspath(path)}" for path in _gathered(owners, "c_header_dirs")]
    for path in map(os.path.abspath, _gathered(owners, "c_lib_dirs")):
        arguments += [f"-L{path}", "-Xlinker", "-rpath", "-Xlinker", path]
    arguments += [f"-l{name}" for name in _gathered(owners, "c_libraries")]
    unwanted = _gathered(owners, "c_no_compile_args")
    return [argument for argument in arguments if argument and argument not in unwanted]


def _input_form(x: Variable) -> Any:
    """A tensor is an array, unless the operation that makes it is there to say otherwise."""
    if x.owner and hasattr(x.owner.op, "c_form"):
        return x.owner.op.c_form(x.type)
    return CArray(x.dtype) if isinstance(x.type, TensorType) else c_form(x.type)


def compiled(node: Apply, code: Callable[..., str], params: list[Any]) -> Callable[..., list[Any]]:
    """The function from the values of the inputs to those of the outputs.

    `code` has the signature of `c_code`, and `params` holds the node's parameters if it has any.
    """
    op = node.op
    forms = [_input_form(x) for x in node.inputs]
    forms += [c_form(y.type) for y in node.outputs]
    param_forms = [c_form(getattr(op, "params_type", CObject())) for _ in params]  # type: ignore[arg-type]
    owners = [*forms, *param_forms, op]
    headers = [h if h[0] in '<"' else f'"{h}"' for h in _gathered(owners, "c_headers") if h]
    support = [f"#include {header}" for header in headers] + _gathered(owners, "c_support_code")
    start = _text(op, "c_init_code_struct", node, _NODE, _failing_to("started"))
    start = f"{{ {start}\n}} started:;"
    source = _TEMPLATE.format(
        module=MODULE,
        prelude=PRELUDE,
        support="\n".join([*support, _text(op, "c_support_code_apply", node, _NODE)]),
        members=_text(op, "c_support_code_struct", node, _NODE),
        start=_holding(param_forms[0], _PARAMS, 0, start) if params else start,
        run=_run(node, code, forms, param_forms),
        finish=_text(op, "c_cleanup_code_struct", node, _NODE) + "\n",
        initialise="\n".join(
            [*_gathered(owners, "c_init_code"), _text(op, "c_init_code_apply", node, _NODE)]
        ),
    )
    version = _ask(op, "c_code_cache_version_apply", node) or _ask(op, "c_code_cache_version")
    what = f"{op} (built at {node.origin})"
    run = build(source, _arguments(owners), version, what).instantiate(*params)
    return (lambda *values: run(*values, *params)) if params else run
