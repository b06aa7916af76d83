"""Sphinx's settings, and the directive that makes the reference from `__all__` and docstrings."""

import importlib
import inspect
import re
from collections import defaultdict

from sphinx.util.docutils import SphinxDirective

import kroton
from kroton.ops.elemwise import Elemwise

project, release = "kroton", kroton.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme, html_title = "furo", f"kroton {release}"
html_show_copyright = html_show_sourcelink = False
myst_heading_anchors = 3
default_role = "code"  # Docstrings put code in single backticks, as Markdown does.
autodoc_typehints, autodoc_member_order = "none", "bysource"
autodoc_preserve_defaults = True
toc_object_entries_show_parents = "hide"


def class_options(path, kind):
    """Members of kroton's private bases are shown as the class's own, and other bases are named."""
    public = vars(kroton) | vars(importlib.import_module(path))
    named = [
        base
        for base in kind.__mro__[1:]
        if public.get(base.__name__) is base or not base.__module__.startswith("kroton")
    ]
    yield from (":members:", ":undoc-members:", ":special-members: __call__")
    yield f":inherited-members: {', '.join(base.__name__ for base in named)}"
    if set(kind.__bases__) <= set(named) - {object}:
        yield ":show-inheritance:"


def entry(path, name, value):
    """The reStructuredText for one public name."""
    if isinstance(value, Elemwise):
        signature = inspect.signature(value).replace(return_annotation=inspect.Signature.empty)
        return f".. py:function:: {name}{signature}\n\n   {value.scalar.doc}"
    if path == "kroton" and value is kroton.RandomStream:  # A class is described once.
        return f".. py:class:: {name}\n\n   The same as :class:`kroton.random.{name}`."
    if inspect.isclass(value):
        return "\n   ".join([f".. autoclass:: {name}", *class_options(path, value)])
    if callable(value):
        return f".. autofunction:: {name}"
    if isinstance(value, str | float | None):
        return f".. py:data:: {name}\n   :value: {value!r}"
    return f".. py:data:: {name}\n\n   {inspect.getdoc(value).splitlines()[0]}"


def topic(value):
    if isinstance(value, Elemwise):
        return "elementwise"
    if not callable(value):
        return "constants"
    return inspect.getmodulename(inspect.getfile(inspect.unwrap(value)))


class Public(SphinxDirective):
    """`public MODULE` describes its `__all__`. `kroton`'s is on two pages, chosen by a flag."""

    required_arguments = 1
    option_spec = dict.fromkeys(["arrays", "no-arrays"], lambda _: True)

    def run(self):
        (path,) = self.arguments
        module, arrays = importlib.import_module(path), "arrays" in self.options
        sections = defaultdict(list)
        for name in sorted(module.__all__):
            value = getattr(module, name)
            elsewhere = self.options and (name in kroton.tensor.__all__) != arrays
            if not (elsewhere or inspect.ismodule(value)):
                sections[topic(value) if arrays else ""].append(entry(path, name, value))
        parts = [f".. py:currentmodule:: {path}"]
        for title, entries in sorted(sections.items()):
            parts += [f"{title.capitalize()}\n{'-' * len(title)}", *entries]
        return self.parse_text_to_nodes("\n\n".join(parts), allow_section_headings=True)


def tidy(app, what, name, value, options, lines):
    """Let a letter follow code, as in Markdown, and drop what `__call__` inherits from `type`."""
    text = "\n".join(lines).replace(type.__call__.__doc__, "")
    text = re.sub(r"(`[^`]+`)(\w*)", lambda m: f"{m[1]}\\ {m[2]}" if m[2] else m[1], text)
    lines[:] = text.split("\n")


def setup(app):
    app.connect("autodoc-process-docstring", tidy)
    app.add_directive("public", Public)
