"""Unroll the loops that Neural Network Console writes into a network's message."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

Turns = tuple[tuple[str, int], ...]  # Which turn of each loop, from the outermost.


def _named(name: str, turns: Turns) -> str:
    for loop, turn in turns:
        mark = f"{{{loop}}}"
        name = name.replace(mark, f"[{turn}]") if mark in name else f"{name}_{loop}[{turn}]"
    return name


def unrolled(network: Any) -> Any:
    """A copy that has each variable and function of a loop once for every turn."""
    times = {loop.id: loop.times for loop in network.repeat_info}
    flat = type(network)(name=network.name, batch_size=network.batch_size)
    loops = {variable.name: list(variable.repeat_id) for variable in network.variable}

    def copies(items: Any, into: Any) -> Iterator[tuple[Any, Turns]]:
        for item in items:
            for counts in itertools.product(*(range(times[loop]) for loop in item.repeat_id)):
                turns = tuple(zip(item.repeat_id, counts, strict=True))
                if item.type != "RecurrentInput" or not counts[-1]:
                    copy = into.add()
                    copy.CopyFrom(item)
                    copy.name = _named(item.name, turns)
                    copy.ClearField("repeat_id")
                    yield copy, turns

    def at(name: str, turns: Turns, **changed: int) -> str:
        now = dict(turns) | changed
        return _named(name, tuple((loop, now[loop]) for loop in loops.get(name, ())))

    list(copies(network.variable, flat.variable))
    for function, turns in copies(network.function, flat.function):
        inputs = list(function.input)
        outputs = [at(name, turns) for name in function.output]
        loop = function.repeat_param.repeat_id or function.recurrent_param.repeat_id
        every = [{loop: turn} for turn in range(times.get(loop, 0))]
        if function.type in ("RepeatStart", "Delay"):
            first, later = inputs if function.type == "RepeatStart" else inputs[::-1]
            turn = dict(turns)[loop]
            function.type = "Identity"
            inputs = [at(later, turns, **{loop: turn - 1}) if turn else at(first, turns)]
        elif function.type == "RepeatEnd":
            function.type, inputs = "Identity", [at(inputs[0], turns, **every[-1])]
        elif function.type == "RecurrentOutput":
            function.type, function.stack_param.axis = "Stack", function.recurrent_param.axis
            inputs = [at(inputs[0], turns, **turn) for turn in every]
        elif function.type == "RecurrentInput":
            function.type, function.split_param.axis = "Split", function.recurrent_param.axis
            inputs = [at(inputs[0], turns)]
            outputs = [at(function.output[0], turns, **turn) for turn in every]
        else:
            inputs = [at(name, turns) for name in inputs]
        function.input[:], function.output[:] = inputs, outputs
    return flat
