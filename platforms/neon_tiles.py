"""Rate the shapes of the matrix product's tile on Arm cores, by LLVM's scheduling models.

It prints each shape's multiply-adds of whole vectors per cycle, with all data in L1. It needs
`llvm-mca`, of about the version of llvmlite's LLVM.
"""

import re
import subprocess

import llvmlite.binding as llvm

from kroton.targets.cpu import gemm
from kroton.targets.cpu.emitter import Emitter
from kroton.targets.cpu.objects import simplified, target_for

TRIPLE = "aarch64-unknown-linux-gnu"
CORES = ["neoverse-n1", "neoverse-n2", "neoverse-v1", "neoverse-v2", "apple-m1"]
SHAPES = [(6, 4), (5, 4), (4, 4), (8, 3), (8, 2), (12, 2)]  # Rows, and vectors in each.
LANES, UNROLLED, ITERATIONS = 4, 4, 100


def tile_text(height: int, count: int) -> str:
    e = Emitter(6)
    a, b, c = (e.pointer(address, "float32") for address in e.parameters[:3])
    rows, terms = (e.pointer(address, "int64") for address in e.parameters[3:5])
    tile = gemm.Tile(e, "float32", LANES, height, count)
    starts = [a + (rows + row).load() for row in range(height)]
    tile.add(starts, lambda d: (terms + d).load(), b, count * LANES, e.parameters[5], UNROLLED)
    for place, total in enumerate(total for row in tile.values() for total in row):
        (c + place * LANES).store(total)
    return e.text().replace(Emitter.PLACEHOLDER, "@tile")


def rate(text: str, core: str) -> float:
    target = target_for(TRIPLE, core, "")
    with llvm.parse_assembly(text) as module:
        blocks = re.split(r"^\.LBB.*", target.emit_assembly(simplified(module, target)), flags=re.M)
    block = max(blocks, key=lambda block: block.count("fmla"))
    loop = re.split(r"^\s+(?:b\.\w+|cbn?z)\s", block[block.index("\n") :], flags=re.M)
    body = max(loop, key=lambda part: part.count("fmla"))
    command = ["llvm-mca", f"-mtriple={TRIPLE}", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = subprocess.check_output(command, input=body, text=True)
    return body.count("fmla") * ITERATIONS / int(re.search(r"Total Cycles:\s+(\d+)", report)[1])


if __name__ == "__main__":
    print("shape ", *(f"{core:>12}" for core in CORES))
    for height, count in SHAPES:
        text = tile_text(height, count)
        print(f"{height:2} x {count}", *(f"{rate(text, core):12.2f}" for core in CORES))
