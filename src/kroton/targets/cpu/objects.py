"""From LLVM text to object code. Helper processes run this file, so it imports no kroton."""

from __future__ import annotations

import functools
import marshal
import sys
from typing import IO, Any

import llvmlite.binding as llvm


@functools.cache
def _target(triple: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    if triple.startswith("x86"):  # This pass aborts on a masked load that has become a plain one.
        llvm.set_option("kroton", "--x86-disable-avoid-SFB")
    return llvm.Target.from_triple(triple)


def target_for(triple: str, cpu: str, features: str) -> Any:
    return _target(triple).create_target_machine(cpu=cpu, features=features, opt=2, jit=True)


def simplified(module: Any, target: Any) -> Any:
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    builder = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options())
    with builder, llvm.create_new_module_pass_manager() as passes:
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)
    return module


def object_code(text: str, target: Any) -> bytes:
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        return target.emit_object(simplified(module, target))


def send(message: Any, pipe: IO[bytes]) -> None:
    marshal.dump(message, pipe)
    pipe.flush()


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Say which LLVM this is, and then answer each text with its code."""
    target = target_for(*marshal.load(requests))
    send(llvm.llvm_version_info, replies)
    while True:
        send(object_code(marshal.load(requests), target), replies)


if __name__ == "__main__":
    _serve(sys.stdin.buffer, sys.stdout.buffer)
