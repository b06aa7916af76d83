"""Random programs, run natively and on the reference back end."""

import random
from contextlib import ExitStack, nullcontext
from typing import NamedTuple
from unittest import mock

import numpy as np

import kroton as kt

LENGTHS = (1, 2, 3, 4, 5, 8, 9, 16, 17, 20, 33)


class Item(NamedTuple):
    """A tensor, with a name for each size. Axes with one name have one size; "1" stretches."""

    x: kt.Variable
    axes: tuple


class Program:
    def __init__(self, seed, dtype):
        self.rng, self.dtype = random.Random(seed), dtype
        self.values = np.random.default_rng(seed)
        self.fixed = {name: self.rng.choice(LENGTHS) for name in "pq"}  # Those of shared variables.
        self.inputs, self.shared, self.items, self.depth = [], [], [], 0
        for _ in range(2):
            self.root(tuple(self.rng.sample("abpq", self.rng.randint(1, 4))))
        for _ in range(self.rng.randint(3, 14)):
            made = self.rng.choice(STEPS)(self, self.rng.choice(self.items[-5:]))
            if made is not None and len(made.axes) <= 4:
                self.items.append(made)

    def root(self, axes):
        if all(name in self.fixed for name in axes) and self.rng.random() < 0.7:
            shape = [self.fixed[name] for name in axes]
            item = Item(kt.shared(self.values.normal(size=shape).astype(self.dtype)), axes)
            self.shared.append(item)
        else:
            shape = [1 if name == "1" else None for name in axes]
            item = Item(kt.placeholder(shape=shape, dtype=self.dtype), axes)
            self.inputs.append(item)
        self.items.append(item)
        return item

    def partner(self, axes):
        """Something that broadcasts to these axes."""
        fitting = [
            i for i in self.items if len(set(i.axes)) == len(i.axes) and set(i.axes) <= set(axes)
        ]
        if fitting and self.rng.random() < 0.8:
            x, own = self.rng.choice(fitting)
        else:
            x, own = self.root(tuple(n for n in "pqab" if n in axes and self.rng.random() < 0.7))
        order = [
            own.index(n) if n in own and n not in axes[:i] else "x" for i, n in enumerate(axes)
        ]
        return x.dimshuffle(order)

    def arguments(self):
        sizes = {"1": 1, **self.fixed, **{name: self.rng.choice(LENGTHS) for name in "ab"}}
        shapes = ([sizes[name] for name in item.axes] for item in self.inputs)
        return [self.values.normal(size=shape).astype(self.dtype) for shape in shapes]

    def axis(self, item):
        return self.rng.randrange(len(item.axes))

    def results(self):
        outputs = [item.x for item in [self.items[-1], *self.rng.sample(self.items, 2)]]
        cost = sum(kt.sin(x).mean() for x in outputs)
        roots = [item.x for item in self.inputs + self.shared]
        slopes = dict(zip(roots, kt.grad(cost, roots, disconnected_inputs="ignore"), strict=True))
        updates = {}
        for x, axes in self.shared:
            other = kt.broadcast_to(self.partner_among(axes), x.shape)
            choices = [x - 0.1 * slopes[x], other, x[::-1] if axes else -x]
            choices += [kt.inc_subtensor(x[[0, -1, 0]], other[0])] if axes else []
            updates[x] = self.rng.choice(choices)
        return outputs + self.rng.sample(list(slopes.values()), 2), updates

    def partner_among(self, axes):
        return self.rng.choice([item.x for item in self.items if item.axes == axes])


def renamed(item, axis, x, suffix):
    axes = list(item.axes)
    axes[axis] = f"({axes[axis]}{suffix})"
    return Item(x, tuple(axes))


def unary(p, item):
    functions = [kt.tanh, kt.sigmoid, kt.sin, kt.softplus, lambda x: 0.5 * x + 1, lambda x: -x]
    return Item(p.rng.choice(functions)(item.x), item.axes)


def binary(p, item):
    functions = [kt.add, kt.subtract, kt.multiply, lambda x, y: x / (2 + kt.cos(y))]
    functions += [kt.maximum, lambda x, y: kt.where(y > 0.123, x, y)] * (p.dtype == "float64")
    return Item(p.rng.choice(functions)(item.x, p.partner(item.axes)), item.axes)


def transpose(p, item):
    order = p.rng.sample(range(len(item.axes)), len(item.axes))
    return Item(kt.transpose(item.x, order), tuple(item.axes[a] for a in order))


def reduce(p, item):
    axes = [a for a in range(len(item.axes)) if p.rng.random() < 0.5]
    function = p.rng.choice([kt.mean, kt.mean, kt.max, kt.var, kt.logsumexp])
    kept = tuple(name for a, name in enumerate(item.axes) if a not in axes)
    return Item(function(item.x, axes), kept) if axes else None


def along_axis(p, item):
    if not item.axes:
        return None
    x, axis = item.x, p.axis(item)
    functions = [kt.softmax, kt.flip, lambda x, a: kt.cumsum(x, a) / x.shape[a], kt.log_softmax]
    return Item(p.rng.choice(functions)(x, axis), item.axes)


def part(p, item):
    if not item.axes:
        return None
    x, axis = item.x, p.axis(item)
    cut = p.rng.choice([slice(None, None, 2), slice(-3, None), slice(None, 5), [0, -1, 0], -1])
    index = (slice(None),) * axis + (cut,)
    update = p.rng.choice([None, kt.inc_subtensor, kt.set_subtensor])
    if update:
        return Item(update(x[index], kt.cos(x[index])), item.axes)
    if cut == -1:
        return Item(x[index], item.axes[:axis] + item.axes[axis + 1 :])
    return renamed(item, axis, x[index], cut)


def grow(p, item):
    if not item.axes:
        return None
    x, axis = item.x, p.axis(item)
    if p.rng.random() < 0.5:
        return renamed(item, axis, kt.concatenate([x, kt.tanh(x)], axis), "*2")
    widths = [(1, 2) if a == axis else (0, 0) for a in range(x.ndim)]
    return renamed(item, axis, kt.pad(x, widths), "+3")


def reshape(p, item):
    x, axes = item
    if len(axes) < 2:
        return None
    flat = x.reshape((*list(x.shape)[:-2], -1))
    if p.rng.random() < 0.5:
        return Item(kt.tanh(flat).reshape(x.shape), axes)
    return Item(flat, (*axes[:-2], f"({axes[-2]}*{axes[-1]})"))


def product(p, item):
    x, axes = item
    if not axes:
        return None
    if len(axes) >= 2 and axes[-2] in "abpq" and p.rng.random() < 0.5:
        return Item(x @ kt.matrix_transpose(x) / x.shape[-1], (*axes[:-1], axes[-2]))
    if axes[-1] not in "abpq":
        return None
    new = p.rng.choice("pqa")
    weights = p.root((axes[-1], new)).x if p.rng.random() < 0.5 else p.root((new, axes[-1])).x.T
    return Item(x @ weights / x.shape[-1], (*axes[:-1], new))


def convolve(p, item):
    x, axes = item
    if len(axes) < 3 or axes[1] not in p.fixed:
        return None
    new, taps = p.rng.choice("pq"), [p.rng.randint(1, 3) for _ in axes[2:]]
    weights = p.values.normal(size=(p.fixed[new], p.fixed[axes[1]], *taps)) / 4
    filters = kt.shared(weights.astype(p.dtype))
    p.shared.append(Item(filters, tuple(f"w{len(p.items)}.{a}" for a in range(filters.ndim))))
    p.items.insert(0, p.shared[-1])
    stride = p.rng.choice([1, 1, 2])
    y = kt.conv(x, filters, stride=stride, padding="same")
    return Item(y, (axes[0], new, *(n if stride == 1 else f"({n}/2)" for n in axes[2:])))


def pool(p, item):
    x, axes = item
    if len(axes) < 3:
        return None
    function, stride = p.rng.choice([kt.max_pool, kt.avg_pool]), p.rng.choice([1, 2, 3])
    y = function(x, (3, 3), stride, 1)
    return Item(y, (*axes[:-2], *(n if stride == 1 else f"({n}/{stride})" for n in axes[-2:])))


def nested(p, items):
    """Some random steps from these items, inside a loop or a branch."""
    outer, p.items = p.items, [*p.items, *items]
    p.depth += 1
    for _ in range(p.rng.randint(1, 4)):
        made = p.rng.choice(STEPS[:-2] if p.depth > 1 else STEPS)(p, p.rng.choice(p.items[-2:]))
        if made is not None and len(made.axes) <= 3:
            p.items.append(made)
    p.depth -= 1
    made = [item for item in p.items if item not in outer]
    p.items = outer + [item for item in made if item in p.inputs or item in p.shared]
    return [item for item in made if item not in p.items]


def blend(p, item, others):
    """Something of the shape of `item` that depends on the last of `others`."""
    same = [other.x for other in others if other.axes == item.axes] or [item.x]
    return kt.tanh(same[-1] + kt.sin(others[-1].x).mean())


def loop(p, item):
    x, axes = item
    if not axes or axes[0] == "1":
        return None
    shown = []

    def step(state, row):
        carry, count = state
        made = nested(p, [Item(row, axes[1:]), Item(carry + row, axes[1:])])
        shown[:] = [p.rng.choice(made)]
        return (blend(p, Item(carry, axes[1:]), made), count + 1), shown[0].x

    stop = p.rng.choice([None, None, lambda state: state[1] >= 3])
    init = (kt.cos(x[0]), kt.constant(0, "int64"))
    (last, _), ys = kt.scan(step, init, x, reverse=p.rng.random() < 0.3, until=stop)
    stacked = Item(ys, (f"({axes[0]}<=3)" if stop else axes[0], *shown[0].axes))
    return p.rng.choice([stacked, stacked, Item(last, axes[1:]), Item(ys[-1], shown[0].axes)])


def branch(p, item):
    condition = p.rng.choice(p.inputs + p.shared).x.sum() > 0.01
    sides = [blend(p, item, nested(p, [Item(item.x * k, item.axes)])) for k in (2, -1)]
    return Item(kt.ifelse(condition, *sides), item.axes)


STEPS = [unary, binary, binary, binary, transpose, reduce, along_axis, part, grow, reshape, product]
STEPS += [convolve, pool, loop, branch]


def eager_threads():
    """Make small work take the paths of large work: partitions, tiles and partial results."""
    patches = [
        mock.patch("kroton.plan.splits.SMALL_WORK", 8),
        mock.patch("kroton.plan.splits._SHORTEST_ROW", 4),
        mock.patch("kroton.plan.nests._WORK_PER_PARTITION", 16),
        mock.patch("kroton.plan.nests._SHORTEST_OWNED_ROW", 2),
        mock.patch("kroton.plan.schedule.TILE_BYTES", 256),
        mock.patch("kroton.backends.cpu.matmul.LEAST_ROWS", 1),
        mock.patch("kroton.backends.cpu.conv._LEAST_PIXELS", 4),
    ]
    stack = ExitStack()
    for patch in patches:
        stack.enter_context(patch)
    return stack


def compare(seed):
    """Three calls of one random program, with other sizes each time."""
    rng = random.Random(seed)
    dtype = rng.choice(["float32", "float64"])
    settings = {
        "num_threads": rng.choice([1, 2, 5]),
        "vectors": rng.choice(["avx512", "avx2", "neon"]),
    }
    program = Program(seed, dtype)
    outputs, updates = program.results()
    inputs, shared = [item.x for item in program.inputs], list(updates)
    options = {"updates": updates, "on_unused_input": "ignore"}
    with kt.config.change(**settings), eager_threads() if rng.random() < 0.7 else nullcontext():
        native = kt.function(inputs, outputs, backend="cpu", **options)
        reference = kt.function(inputs, outputs, backend="reference", **options)
        for _ in range(3):
            arguments, before = program.arguments(), [x.get_value() for x in shared]
            want = reference(*arguments) + [x.get_value() for x in shared]
            for x, value in zip(shared, before, strict=True):
                x.set_value(value)
            got = native(*arguments) + [x.get_value() for x in shared]
            for found, expected in zip(got, want, strict=True):
                assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
                tolerance = 1e-3 if dtype == "float32" else 1e-9
                scale = np.abs(expected).max(initial=1e-3)
                np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)
