"""Compile kernels with LLVM. A kernel is known by its text, and shared by all who use it."""

from __future__ import annotations

import functools
import os
import threading
from collections import deque
from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

import llvmlite.binding as llvm

from kroton import cache
from kroton.backends.cpu.emitter import Emitter
from kroton.backends.cpu.machine import Machine

_RECENT_KERNELS = 512  # Kept loaded after their last user has gone.


class Loaded:
    """A kernel in memory. Its code is freed with the last kernel of its engine."""

    def __init__(self, engine: Any, address: int) -> None:
        self.engine, self.address = engine, address


_lock = threading.RLock()
_loaded: WeakValueDictionary[str, Loaded] = WeakValueDictionary()
_recent: deque[Loaded] = deque(maxlen=_RECENT_KERNELS)

os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@functools.cache
def _target(triple: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


def target_machine(machine: Machine) -> Any:
    return _target(machine.triple).create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=2, jit=True
    )


def compile_text(text: str, name: str, target: Any) -> bytes:
    """The object code of one emitted function."""
    with llvm.create_context() as context:
        module = llvm.parse_assembly(text.replace(Emitter.PLACEHOLDER, f"@{name}"), context)
        with module:
            module.triple, module.data_layout = target.triple, str(target.target_data)
            module.verify()
            builder = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options())
            with builder, llvm.create_new_module_pass_manager() as passes:
                passes.add_sroa_pass()
                passes.add_simplify_cfg_pass()
                passes.run(module, builder)
            return target.emit_object(module)


def load(texts: Iterable[str], machine: Machine) -> dict[str, Loaded]:
    """Each text's kernel: from memory, from the disk cache, or newly compiled."""
    salt = repr((machine[:3], llvm.llvm_version_info))
    names = {text: cache.key_for("k", salt + text) for text in texts}
    with _lock:
        found = {text: _loaded.get(name) for text, name in names.items()}
        missing = {text: names[text] for text, kernel in found.items() if kernel is None}
        if missing:
            target = target_machine(machine)
            objects = []
            for text, name in missing.items():
                code = cache.load(name)
                if code is None:
                    code = compile_text(text, name, target)
                    cache.save(name, code)
                objects.append(code)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)
            for code in objects:
                engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            for text, name in missing.items():
                found[text] = _loaded[name] = Loaded(engine, engine.get_function_address(name))
                _recent.append(_loaded[name])
    return {text: kernel for text, kernel in found.items() if kernel is not None}
