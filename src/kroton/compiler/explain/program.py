"""List the instructions of a program."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kroton.compiler.explain.names import Names
from kroton.compiler.explain.plan import indented
from kroton.compiler.program import instructions as i
from kroton.compiler.program.host import RunNode
from kroton.errors import printable


def _slots(slots: Sequence[i.Slot]) -> str:
    return ", ".join(f"${slot}" for slot in slots)


def _text(instruction: i.Instruction, names: Names) -> str:
    size, buffer = names.size, names.buffer
    match instruction:
        case i.Run(region):
            return f"run {names.regions[region]}"
        case i.Overlap():
            return "at the same time:"
        case i.Fetch(slot, shared):
            return f"${slot} = shared variable {shared}"
        case i.Bind(slot, target, axes):
            shape = (" = ".join(size(symbol.size) for symbol in axis) or "_" for axis in axes)
            return f"bind {buffer(target) if target else '_'}[{', '.join(shape)}] to ${slot}"
        case i.ReadInteger(symbol, slot):
            return f"{size(symbol.size)} = ${slot}"
        case i.ReadStride(symbol, slot, axis):
            return f"{size(symbol.size)} = the stride of ${slot} along axis {axis}"
        case i.Guard(guarded, least, most):
            if least == most:
                return f"guard {size(guarded)} == {least}"
            parts = (least, size(guarded), most)
            return "guard " + " <= ".join(str(part) for part in parts if part is not None)
        case i.Check(left, right, exact, failure):
            test = f"{size(left)} {'==' if exact else '<='} {size(right)}"
            return f"raise {failure.kind.__name__} unless {test}{names.lines([failure.origin])}"
        case i.LoadSizes(loads):
            return "; ".join(f"{size(s.size)} = load {buffer(view.buffer)}" for s, view, _ in loads)
        case i.Assign(symbol, value):
            return f"{size(symbol.size)} = {size(value)}"
        case i.NewArray(slot, target, sizes):
            return f"${slot} = new array {buffer(target)}[{', '.join(map(size, sizes))}]"
        case i.Allocate(arena, blocks):
            shown = (" ".join(dict.fromkeys(buffer(x.buffer) for x in block)) for block in blocks)
            name = "the lasting arena" if arena == i.LASTING_ARENA else f"arena {arena}"
            return f"allocate {name}: {' | '.join(shown)}"
        case i.Grow(target, room):
            return f"grow {buffer(target)} to {size(room)} bytes"
        case i.CallPython(function, operands, results):
            name = function.node.op if isinstance(function, RunNode) else type(function).__name__
            return f"{_slots(results)} = python {printable(name)}({_slots(operands)})"
        case i.UndoOnFailure(shared, places, values):
            return f"on failure, shared variable {shared}[{buffer(places)}] = {buffer(values)}"
        case i.SetResults(slots):
            return f"results are {_slots(slots) or 'none'}"
        case i.Replace(shared, slot):
            return f"shared variable {shared} = ${slot}"
        case i.CompareVersions(shared, changed, unsettled):
            flags = f"{size(changed.size)}, {size(unsettled.size)}"
            return f"{flags} = compare the versions of shared variables {list(shared)}"
        case i.FindPacking(slot, shared, _, missing):
            return f"${slot} = shared variable {shared} as packed, or else {size(missing.size)} = 1"
        case i.KeepPacking(slot, shared, _, source):
            return f"shared variable {shared} keeps ${slot} in place of ${source}"
        case i.RememberVersions():
            return "remember the versions"
        case i.If(condition):
            return f"if {size(condition)}:"
        case i.Repeat(done, count, advanced, stop):
            if advanced == count and not stop:
                return f"once, for all {size(count)} steps:"
            counter = size(done.size)
            test = f"{counter} < {size(count)}"
            test += f" and not {buffer(stop.buffer)}" if stop else ""
            return f"for ({counter} = 0; {test}; {counter} = {size(advanced)}):"
    raise NotImplementedError(instruction)


def _code_lines(code: Sequence[i.Instruction], names: Names) -> Iterator[str]:
    for instruction in code:
        yield _text(instruction, names)
        if isinstance(instruction, i.If | i.Repeat | i.Overlap):
            yield from indented(_code_lines(instruction.body, names))


def program_lines(program: i.Program, names: Names) -> Iterator[str]:
    if program.arguments:
        yield f"arguments are {_slots([argument.slot for argument in program.arguments])}"
    yield from _code_lines(program.code, names)
