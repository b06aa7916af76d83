"""Compile kernels with LLVM. A kernel is known by its text, and shared by all who use it."""

from __future__ import annotations

import ctypes
import functools
import itertools
import re
import threading
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from weakref import WeakValueDictionary

import llvmlite.binding as llvm

from kroton._executor import after_fork_in_parent, before_fork
from kroton.config import config
from kroton.errors import UnsupportedError
from kroton.system.host import usable_cores
from kroton.system.platform import contested_symbols, register_at_fork
from kroton.targets import cache
from kroton.targets.cpu.emitter import Emitter
from kroton.targets.cpu.helpers import helping
from kroton.targets.cpu.machine import Machine
from kroton.targets.cpu.objects import object_code, target_for

_RECENT_KERNELS = 512  # Kept loaded after their last user has gone.
_TEXT_PER_HELPER = 100_000  # Characters. They take LLVM a few times as long as a helper's start.
_MOST_HELPERS = 7  # Each holds an LLVM of its own in memory.

# If one symbol is missing, MCJIT leaves every external address at 0, and llvmlite reports nothing.
# This variable is linked with the kernels, so it holds an address only if they all have theirs.
_LINK_PROBE = "declare void @free(ptr)\n@link_probe = global ptr @free"
_DECLARED = re.compile(r"^\s*declare [^@]*@(?!llvm\.)([\w.$]+)", re.MULTILINE)


class Loaded:
    """A kernel in memory. Its code is freed with the last kernel of its engine."""

    def __init__(self, name: str, engine: Any) -> None:
        self.name, self.engine, self.address = name, engine, engine.get_function_address(name)


_lock = threading.RLock()
_loaded: WeakValueDictionary[str, Loaded] = WeakValueDictionary()
_recent: deque[Loaded] = deque(maxlen=_RECENT_KERNELS)

# A fork waits for any kernels that are being loaded, and then for any that are applying updates.
register_at_fork(before=before_fork, after_in_parent=after_fork_in_parent)
register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

for _name, _address in contested_symbols().items():
    llvm.add_symbol(_name, _address)


def target_machine(machine: Machine) -> Any:
    return target_for(*machine[:3])


def _named(text: str, name: str) -> str:
    return text.replace(Emitter.PLACEHOLDER, f"@{name}")


def compile_text(text: str, name: str, target: Any) -> bytes:
    """The object code of one emitted function."""
    return object_code(_named(text, name), target)


def _helpers_for(texts: Iterable[str]) -> int:
    wanted = min(sum(map(len, texts)) // _TEXT_PER_HELPER, _MOST_HELPERS, config.num_threads - 1)
    return wanted and min(wanted, usable_cores() - 1)


def _compile_all(texts: dict[str, str], machine: Machine, target: Any) -> dict[str, bytes]:
    """The code for each name. Long texts go first, so that all cores finish together."""
    ordered = sorted(texts, key=lambda name: -len(texts[name]))
    jobs = iter([(name, _named(texts[name], name)) for name in ordered])
    codes: dict[str, bytes] = {}
    with helping(_helpers_for(texts.values()), machine, jobs, codes):
        for name, text in itertools.chain(jobs, texts.items()):
            if name not in codes:
                codes[name] = compile_text(text, name, target)
    return codes


@functools.cache
def _require_executable_memory() -> None:
    """MCJIT would not notice a refusal, and the first kernel would crash."""
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise UnsupportedError(
            "this system's security policy, such as SELinux's, forbids running generated code; "
            'allow this Python executable memory, or use backend="reference"'
        ) from error


def _linked(codes: Iterable[bytes], target: Any) -> Any:
    """An engine that holds this object code, or None if something that it calls is missing."""
    _require_executable_memory()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_LINK_PROBE), target)
    for code in codes:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    probe = ctypes.c_void_p.from_address(engine.get_global_value_address("link_probe"))
    return engine if probe.value else None


def _missing_symbols(texts: Iterable[str]) -> UnsupportedError:
    called = {name for text in texts for name in _DECLARED.findall(text)}
    missing = ", ".join(sorted(name for name in called if not llvm.address_of_symbol(name)))
    return UnsupportedError(
        f"a kernel calls {missing or 'a support routine of LLVM'}, which no library in this "
        'process defines; run this function with backend="reference"'
    )


def _load(names: Collection[str], texts: Mapping[str, str], machine: Machine) -> dict[str, Loaded]:
    """The kernels of these names. Some are left out if they cannot be compiled or linked."""
    with _lock:
        found = {name: kernel for name in names if (kernel := _loaded.get(name))}
        stored = {name: cache.load(name) for name in names if name not in found}
        codes = {name: code for name, code in stored.items() if code is not None}
        if not stored or not texts.keys() >= stored.keys() - codes.keys():
            return found
        target = target_machine(machine)
        if new := {name: texts[name] for name in stored if name not in codes}:
            for name, compiled in _compile_all(new, machine, target).items():
                cache.save(name, compiled)
                codes[name] = compiled
        if engine := _linked(codes.values(), target):
            for name in codes:
                found[name] = _loaded[name] = Loaded(name, engine)
                _recent.append(found[name])
        return found


def load(texts: Iterable[str], machine: Machine) -> dict[str, Loaded]:
    """Each text's kernel: from memory, from the disk cache, or newly compiled."""
    salt = repr((machine[:3], llvm.llvm_version_info))
    named = {cache.key_for("k", salt + text): text for text in dict.fromkeys(texts)}
    found = _load(named, named, machine)
    if len(found) < len(named):
        raise _missing_symbols(named.values())
    return {text: found[name] for name, text in named.items()}


def find(names: Collection[str], machine: Machine) -> dict[str, Loaded] | None:
    """The kernels that `load` gave these names, unless one is neither in memory nor on disk."""
    found = _load(names, {}, machine)
    return found if len(found) == len(names) else None
