"""Operations whose C code lies in files."""

from __future__ import annotations

import inspect
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from kroton import Apply, Op, TensorType
from kroton.errors import OpProtocolError
from kroton.extend.protocol import c_name

from .utils import MethodNotDefined

_SECTIONS = """init_code init_code_apply init_code_struct support_code support_code_apply
    support_code_struct cleanup_code_struct code code_cleanup"""
_OLD_MARKERS = {"THEANO_SUPPORT": "support_code", "THEANO_APPLY": "support_code_apply"}


class COp(Op):
    """`func_files`, relative to the subclass's file, are divided by lines `#section <name>`.

    With `func_name`, the work is done by that C function. It takes the inputs and then pointers to
    the outputs, and returns 0 unless it fails.
    """

    _cop_num_inputs = _cop_num_outputs = 0  # The C function's arity, if some are optional.

    def __init__(self, func_files: Any, func_name: str | None = None) -> None:
        self.func_name = func_name
        self.func_files = list(func_files) if isinstance(func_files, list | tuple) else [func_files]
        self.code_sections: dict[str, str] = defaultdict(str)
        for file in self.func_files:
            text = Path(self.get_path(file)).read_text(encoding="utf-8-sig")
            for marker, name in _OLD_MARKERS.items():
                text = re.sub(f"(?m)^{marker}_CODE_SECTION$", f"#section {name}", text)
            before, *parts = re.split(r"(?m)^#section (\w+)[ \t]*$", text)
            if before.strip() or not parts:
                raise OpProtocolError(f"{file} must begin with a line `#section <name>`")
            for name, code in zip(parts[::2], parts[1::2], strict=True):
                if name not in _SECTIONS.split():
                    raise OpProtocolError(f"{file} has a section {name!r}, which is unknown")
                self.code_sections[name] += code
        if func_name and "code" in self.code_sections:
            raise OpProtocolError("give a func_name or a `code` section, not both")

    @classmethod
    def get_path(cls, f: Any) -> str:
        return str(f if Path(f).is_absolute() else Path(inspect.getfile(cls)).parent / f)

    def get_op_params(self) -> list[tuple[str, Any]]:
        """More macros, as pairs of a name and a value."""
        return []

    def _section(self, section: str, node: Apply, name: str, macros: dict[str, Any]) -> str:
        """The section's code, with the macros that describe `node` defined around it."""
        macros = {"APPLY_SPECIFIC(str)": f"str##_{name}", **dict(self.get_op_params()), **macros}
        for role, group in (("INPUT", node.inputs), ("OUTPUT", node.outputs)):
            for i, x in enumerate(group):
                if isinstance(x.type, TensorType):
                    macros[f"DTYPE_{role}_{i}"] = c_name(x.dtype)
                    macros[f"TYPENUM_{role}_{i}"] = np.dtype(x.dtype).num
                    macros[f"ITEMSIZE_{role}_{i}"] = np.dtype(x.dtype).itemsize
        defined = "".join(f"\n#define {macro} {value}" for macro, value in macros.items())
        undefined = "".join(f"\n#undef {macro.partition('(')[0]}" for macro in macros)
        return f"{defined}\n{section}{undefined}\n" if section else ""

    def _operands(self, inputs: list[str], outputs: list[str], sub: Any) -> dict[str, Any]:
        macros = {f"INPUT_{i}": x for i, x in enumerate(inputs)}
        macros |= {f"OUTPUT_{i}": y for i, y in enumerate(outputs)}
        return macros | {"FAIL": sub["fail"], "PARAMS": sub["params"]}

    def c_code_cache_version(self) -> tuple[int, ...]:
        return (1,)  # The text of the files is part of the cache's key.

    def c_support_code(self) -> str:
        return self.code_sections["support_code"]

    def c_init_code(self) -> list[str]:
        return [self.code_sections["init_code"]]

    def c_init_code_apply(self, node: Apply, name: str) -> str:
        return self._section(self.code_sections["init_code_apply"], node, name, {})

    def c_support_code_apply(self, node: Apply, name: str) -> str:
        return self._section(self.code_sections["support_code_apply"], node, name, {})

    def c_support_code_struct(self, node: Apply, name: str) -> str:
        return self._section(self.code_sections["support_code_struct"], node, name, {})

    def c_cleanup_code_struct(self, node: Apply, name: str) -> str:
        return self._section(self.code_sections["cleanup_code_struct"], node, name, {})

    def c_init_code_struct(self, node: Apply, name: str, sub: Any) -> str:
        macros = self._operands([], [], sub)
        return self._section(self.code_sections["init_code_struct"], node, name, macros)

    def c_code(self, node: Apply, name: str, inp: list[str], out: list[str], sub: Any) -> str:
        code = self.code_sections["code"]
        if self.func_name:
            arguments = [*inp, *["NULL"] * (self._cop_num_inputs - len(inp))]
            arguments += [*(f"&{y}" for y in out), *["NULL"] * (self._cop_num_outputs - len(out))]
            arguments += [sub["params"]] if hasattr(self, "params_type") else []
            code = f"if ({self.func_name}({', '.join(arguments)})) {sub['fail']}"
        if not code:
            raise MethodNotDefined(f"{self} has neither a func_name nor a `code` section")
        return self._section(code, node, name, self._operands(inp, out, sub))

    def c_code_cleanup(self, node: Apply, name: str, inp: Any, out: Any, sub: Any) -> str:
        macros = self._operands(inp, out, sub)
        return self._section(self.code_sections["code_cleanup"], node, name, macros)
