"""What the code generator needs to know of a processor."""

from __future__ import annotations

import functools
from typing import NamedTuple

import llvmlite.binding as llvm

from kroton.targets.cpu.emitter import BITS
from kroton.targets.cpu.objects import target_for


class Vectors(NamedTuple):
    """The vector registers that kernels are shaped for. Any shape runs on any processor."""

    width: int  # In bytes.
    registers: int

    def lanes(self, dtype: str) -> int:
        return self.width * 8 // max(BITS[dtype], 32)


VECTORS = {"avx512": Vectors(64, 32), "avx2": Vectors(32, 16), "neon": Vectors(16, 32)}
_SSE = Vectors(16, 16)
_BYTE_DOT = """
define i32 @sum(<16 x i8> %a, <16 x i8> %b) {
  %x = sext <16 x i8> %a to <16 x i32>
  %y = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %x, %y
  %total = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %total
}"""


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: str
    vectors: Vectors


@functools.cache
def host_machine(vectors: str) -> Machine:
    """This processor, with kernels shaped for its own vectors ("host") or for the named ones."""
    try:
        features = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name then implies them.
        features = {}
    triple = llvm.get_process_triple()
    if vectors != "host":
        shape = VECTORS[vectors]
    elif triple.startswith(("aarch64", "arm64")):
        shape = VECTORS["neon"]
    elif features.get("avx512f"):
        shape = VECTORS["avx512"]
    else:
        shape = VECTORS["avx2"] if features.get("avx") else _SSE
    if shape.width < 64:
        features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
    listed = ",".join(("+" if on else "-") + name for name, on in sorted(features.items()))
    return Machine(triple, llvm.get_host_cpu_name(), listed, shape)


@functools.cache
def has_dot_product(triple: str, cpu: str, features: str) -> bool:
    """Whether it has Arm's `sdot`, which LLVM never lists but knows from the processor's name."""
    if not triple.startswith(("aarch64", "arm64")):
        return False
    with llvm.create_context() as context, llvm.parse_assembly(_BYTE_DOT, context) as module:
        return "sdot" in target_for(triple, cpu, features).emit_assembly(module)


def has_feature(name: str) -> bool:
    """Whether this processor has the instructions that LLVM calls so."""
    machine = host_machine("host")
    if name == "dotprod":
        return has_dot_product(*machine[:3])
    return f"+{name}" in machine.features.split(",")
