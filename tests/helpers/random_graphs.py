"""Random typed programs, and arguments for them. `fuzzer.py` runs them."""

import importlib
import random
from contextlib import ExitStack
from typing import NamedTuple
from unittest import mock

import numpy as np

import kroton as kt
from kroton.core.dtypes import DISCRETE, FLOATS

LENGTHS = (1, 2, 3, 4, 5, 8, 9, 16, 17, 20, 33)
NAMES = "abcpq"


class Scale(NamedTuple):
    """The axes of the first input, if they are set, and the lengths that each name can have."""

    first: str | None
    lengths: dict


SMALL = Scale(None, dict.fromkeys(NAMES, LENGTHS))
IMAGES = Scale(
    "apbc",
    {"a": (1, 2, 5), **dict.fromkeys("bc", (4, 7, 13, 18)), **dict.fromkeys("pq", (3, 32, 40, 67))},
)
ROWS = Scale(
    "ap", {"a": (1, 97, 250), "b": (1, 3), "c": (2,), **dict.fromkeys("pq", (10, 64, 130, 257))}
)
MATRICES = Scale("ap", {**dict.fromkeys(NAMES, (1, 2, 3, 5, 8, 9, 17)), "p": (2, 4, 7, 16, 35, 70)})
SIGNALS = Scale("apb", {**SMALL.lengths, "p": (1, 6, 16, 22, 35, 67, 80)})
SEQUENCES = Scale("pab", {**dict.fromkeys(NAMES, (1, 2, 3, 8, 17)), "a": (1, 2, 5, 33, 70, 131)})
SCALES = [SMALL, SEQUENCES, MATRICES, IMAGES, ROWS]


def extremes(dtype):
    if dtype in FLOATS:
        tiny = np.finfo(dtype).smallest_subnormal
        return [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, 5 * tiny, 1e-18, -1e18, 100, -100]
    if dtype == "bool":
        return [False, True]
    limits = np.iinfo(dtype)
    return [limits.min, limits.min + 1, limits.max, limits.max - 1, 0, 1, max(limits.min, -1)]


def scrambled(array, rng):
    """The same values, perhaps strided, reversed, in another order, with gaps or read-only."""
    kind = rng.randrange(8) if array.ndim else None
    if kind == 0:
        return np.repeat(array, 2, -1)[..., ::2]
    if kind == 1:
        return array[::-1].copy()[::-1]
    if kind == 4:
        return np.pad(array, 1)[(slice(1, -1),) * array.ndim]
    if kind == 5:
        return np.moveaxis(np.moveaxis(array, -1, 0).copy(), 0, -1)
    array.flags.writeable = kind != 2
    return np.asfortranarray(array) if kind == 3 else array


class Item(NamedTuple):
    """A tensor, with a name for each size. Axes with one name have one size; "1" broadcasts."""

    x: kt.Variable
    axes: tuple


class Program:
    def __init__(self, seed, scale=None):
        self.rng = rng = random.Random(seed)
        self.values = np.random.default_rng(seed)
        self.dtype = rng.choice(["float32", *FLOATS])
        self.scale = scale or rng.choices(SCALES, [15, 1, 1, 2, 1])[0]
        self.wild = rng.choice([0, 0, 0.01, 0.3])  # The share of floats that are extreme.
        # The sizes of shared variables.
        self.fixed = {name: rng.choice(self.scale.lengths[name]) for name in "pq"}
        self.inputs, self.shared, self.items, self.depth = [], [], [], 0
        self.needed = []
        for _ in range(2):
            axes = self.scale.first or rng.sample("abpq", rng.choice([1, 2, 2, 3, 3, 4]))
            self.root(tuple(axes), rng.choice([self.dtype, self.dtype, rng.choice(DISCRETE)]))
        steps = STEPS if self.scale is SMALL else STEPS + [product, convolve] * 6
        self.own_steps = [factorise, factorise, contract] * 5 if self.scale is MATRICES else []
        self.own_steps += [widen, in_integers] * 3 if self.scale is MATRICES else []
        if self.scale is SIGNALS:
            self.own_steps = [transform, transform, in_the_plane, in_the_plane, in_half] * 5
        self.own_steps += [attend] * 15 if self.scale is SEQUENCES else []
        steps = self.own_steps + steps
        if self.scale == IMAGES:
            self._start_with_a_convolution()
        for _ in range(rng.choice([2, 3, 3, 4, 4, 5, 6, 8, 14])):
            made = rng.choice(steps)(self, rng.choice(self.items[-3:]))
            if made is not None and len(made.axes) <= 4:
                self.items.append(made)

    def _start_with_a_convolution(self):
        """Its three roles are results, on operands that no earlier rounding has blurred."""
        y = convolve(self, self.items[0])
        slopes = kt.pad(self.root(("a", y.axes[1], "b", "c")).x, [(0, 0), (0, 0), (0, 4), (0, 4)])
        slopes = slopes[:, :, : y.x.shape[2], : y.x.shape[3]].astype(y.x.dtype)
        self.needed += [y.x, *kt.Lop(y.x, y.x.operands[:2], slopes)]
        self.items.append(y)

    def draw(self, shape, dtype):
        plain = self.values.normal(size=shape)
        if dtype in DISCRETE:
            plain = plain > 0 if dtype == "bool" else (4 * plain).astype("int64")
        elif self.scale == IMAGES and len(shape) == 4 and self.rng.random() < 0.4:
            self.mark_a_region(plain)
        odd = self.values.choice(np.array(extremes(dtype), dtype), shape)
        share = self.wild if dtype in FLOATS else 0.2
        return np.where(self.values.random(shape) < share, odd, np.asarray(plain).astype(dtype))

    def mark_a_region(self, images):
        """Real images have holes, fill values, bright spots and whole numbers."""
        ends = (sorted(self.rng.randint(0, size) for _ in range(2)) for size in images.shape[2:])
        channels = self.rng.choice([slice(None), slice(1)])
        region = images[(slice(None), channels, *(slice(a, b + 1) for a, b in ends))]
        if self.rng.random() < 0.4:
            region[...] = self.rng.choice([0, 0, -9999, 1e20, np.nan])
        elif self.rng.random() < 0.8:
            region *= self.rng.choice([1e-6, 0.01, 10, 300, 1e6])
        else:
            np.rint(images, out=images)

    def root(self, axes, dtype=None):
        dtype = dtype or self.dtype
        if all(name in self.fixed for name in axes) and self.rng.random() < 0.7:
            item = Item(kt.shared(self.draw([self.fixed[name] for name in axes], dtype)), axes)
            self.shared.append(item)
        else:
            shape = [1 if name == "1" else None for name in axes]
            item = Item(kt.placeholder(shape=shape, dtype=dtype), axes)
            self.inputs.append(item)
        self.items.append(item)
        return item

    def real(self, x):
        return x if x.dtype in FLOATS else x.astype(self.dtype)

    def converted(self, x, dtype):
        """Floats go to integers only from within their range, where NumPy defines the result."""
        if x.dtype in FLOATS and "int" in dtype:
            # Nor do they wrap around, which would make a huge jump of a threshold at zero.
            x = abs(x) if dtype.startswith("u") else x
            x = kt.where(abs(x) < 40, 2.7 * x, 7).astype("int8")
        return x.astype(dtype)

    def partner(self, axes, dtype=None):
        """Something that broadcasts to these axes."""
        fitting = [
            i for i in self.items if len(set(i.axes)) == len(i.axes) and set(i.axes) <= set(axes)
        ]
        if fitting and self.rng.random() < 0.8:
            x, own = self.rng.choice(fitting)
        else:
            own = tuple(n for n in "pqabc" if n in axes and self.rng.random() < 0.7)
            x, own = self.root(own, dtype)
        order = [
            own.index(n) if n in own and n not in axes[:i] else "x" for i, n in enumerate(axes)
        ]
        return (self.converted(x, dtype) if dtype else x).dimshuffle(order)

    def arguments(self):
        sizes = {name: self.rng.choice(self.scale.lengths[name]) for name in "abc"}
        if self.rng.random() < 0.1:
            sizes[self.rng.choice("abc")] = 0
        sizes.update(self.fixed, **{"1": 1})
        drawn = (self.draw([sizes[name] for name in axes], x.dtype) for x, axes in self.inputs)
        return [scrambled(array, self.rng) for array in drawn]

    def axis(self, item):
        return self.rng.randrange(len(item.axes))

    def results(self):
        rng = self.rng
        outputs = [item.x for item in [self.items[-1], rng.choice(self.items)]]
        roots = [item.x for item in self.inputs + self.shared if item.x.dtype in FLOATS]
        slopes = {}
        for _ in range(rng.choice([0, 0, 1, 1, 1, 1, 1, 1, 2]) if roots else 0):
            cost = sum(kt.sin(self.real(x)).mean() for x in outputs[-2:])
            found = kt.grad(cost, roots, disconnected_inputs="ignore")
            slopes = dict(zip(roots, found, strict=True))
            outputs.append(rng.choice(found))
        updates = {}
        for x, axes in self.shared:
            other = kt.broadcast_to(self.partner_among(axes), x.shape)
            other = self.converted(other, x.dtype)
            choices = [other, x[::-1] if axes else x * x]
            choices += [x - 0.1 * slopes[x]] * 2 if x in slopes else []
            choices += [kt.inc_subtensor(x[[0, -1, 0]], other[0])] if axes else []
            updates[x] = rng.choice(choices)
        # A write that is then read goes straight into the shared variable, with an undo log.
        for x, axes in self.shared:
            if axes and rng.random() < 0.3:
                updates[x] = new = kt.set_subtensor(x[:1], changed(x[-1:]))
                outputs.append(rng.choice([new[::-1], kt.maximum(new[:2], x[:2])]))
        return outputs + self.needed, updates

    def partner_among(self, axes):
        return self.rng.choice([item.x for item in self.items if item.axes == axes])


def renamed(item, axis, x, suffix):
    axes = list(item.axes)
    axes[axis] = f"({axes[axis]}{suffix})"
    return Item(x, tuple(axes))


def named(names):
    return [getattr(kt, name) for name in names.split()]


SMOOTH = [*named("tanh sigmoid sin softplus relu"), lambda x: 0.5 * x + 1, lambda x: -x]
STEEP = named("exp expm1 log log1p sqrt cos erf reciprocal arctan sinh floor ceil rint sign abs")
STEEP += named("tan arcsin arccos cosh arcsinh arccosh arctanh erfc ndtr")
STEEP += [lambda x, n=n: x**n for n in (0, 1, 2, 3, 4, 0.5, -0.5, -1, -2, 1.5)]
STEEP += [
    lambda x: kt.log(kt.sigmoid(x)),
    lambda x: kt.log(1 + kt.exp(x)),
    lambda x: 1 / (1 + kt.exp(-x)),
    lambda x: x - x,
    lambda x: x * 0 + x / 4,
    lambda x: kt.clip(x, -1, 0.5),
]
ARITHMETIC = [*named("add subtract multiply maximum minimum"), lambda x, y: x / (2 + kt.cos(y))]
ARITHMETIC += [lambda x, y: kt.where(y > 0.123, x, y), lambda x, y: x + -y]
DIVISIONS = named("divide floor_divide remainder power")
COMPARISONS = named("less less_equal greater greater_equal equal not_equal logical_and")
BITWISE = named("bitwise_and bitwise_or bitwise_xor left_shift right_shift")


def unary(p, item):
    return Item(p.rng.choice(p.rng.choice([SMOOTH, STEEP]))(p.real(item.x)), item.axes)


def binary(p, item):
    x, y = p.real(item.x), p.real(p.partner(item.axes))
    return Item(p.rng.choice(ARITHMETIC * 3 + DIVISIONS)(x, y), item.axes)


def cast(p, item):
    return Item(p.converted(item.x, p.rng.choice([*DISCRETE, *FLOATS])), item.axes)


def compare(p, item):
    return Item(p.rng.choice(COMPARISONS)(item.x, p.partner(item.axes)), item.axes)


def integral(p, item):
    """Arithmetic that wraps around, divides by zero and shifts too far."""
    kinds = [dtype for dtype in DISCRETE if dtype != "bool"]
    x = item.x if item.x.dtype in kinds else p.converted(item.x, p.rng.choice(kinds))
    if p.rng.random() < 0.25:
        return Item(p.rng.choice(named("negative abs sign square invert"))(x), item.axes)
    if p.rng.random() < 0.25:
        y = kt.constant(p.rng.choice([*extremes(x.dtype), 2, 3, 4]), x.dtype)
    else:
        y = p.partner(item.axes, p.rng.choice([x.dtype, x.dtype, p.rng.choice(kinds)]))
    functions = ARITHMETIC[:5] + DIVISIONS
    bitwise = np.result_type(x.dtype, y.dtype).kind != "f"
    return Item(p.rng.choice(functions + BITWISE * bitwise)(x, y), item.axes)


def transpose(p, item):
    order = p.rng.sample(range(len(item.axes)), len(item.axes))
    return Item(kt.transpose(item.x, order), tuple(item.axes[a] for a in order))


def reduce(p, item):
    axes = [a for a in range(len(item.axes)) if p.rng.random() < 0.5]
    function = p.rng.choice(named("sum sum mean mean max min prod var logsumexp any all"))
    if len(axes) == 1 and p.rng.random() < 0.2:
        function, axes = p.rng.choice([kt.argmax, kt.argmin]), axes[0]
        return Item(function(item.x, axes), item.axes[:axes] + item.axes[axes + 1 :])
    x = p.real(item.x) if function in (kt.var, kt.logsumexp) else item.x
    kept = tuple(name for a, name in enumerate(item.axes) if a not in axes)
    return Item(function(x, axes), kept) if axes else None


def along_axis(p, item):
    if not item.axes:
        return None
    x, axis = item.x, p.axis(item)
    if p.rng.random() < 0.5:
        return Item(p.rng.choice(named("flip cumsum cumsum cumprod sort"))(x, axis), item.axes)
    function = p.rng.choice([kt.softmax, kt.log_softmax, lambda x, a: kt.layer_norm(x, axes=a)])
    return Item(function(p.real(x), axis), item.axes)


def look_up(p, item):
    """Index by computed positions, which now and then are out of range."""
    x, axes = item
    if not axes:
        return None
    name = p.rng.choice("abp")
    positions = p.root((name,), p.rng.choice(["int8", "uint8", "int32", "int64"])).x
    if p.depth or p.rng.random() < 0.95:
        positions = positions % x.shape[0] - p.rng.choice([0, x.shape[0]])
    else:
        p.needed.append(x[positions])  # An index that no result needs is not checked.
    picked = Item(x[positions], (name, *axes[1:]))
    if p.rng.random() < 0.6:
        return picked
    update = p.rng.choice([kt.inc_subtensor, kt.set_subtensor])
    return Item(update(picked.x, p.partner(picked.axes, x.dtype)), axes)


def changed(x):
    return kt.cos(x) if x.dtype in FLOATS else ~x


def part(p, item):
    if not item.axes:
        return None
    x, axis = item.x, p.axis(item)
    cut = p.rng.choice([slice(None, None, 2), slice(-3, None), slice(None, 5), [0, -1, 0], -1])
    index = (slice(None),) * axis + (cut,)
    update = p.rng.choice([None, kt.inc_subtensor, kt.set_subtensor])
    if update:
        return Item(update(x[index], changed(x[index])), item.axes)
    if cut == -1:
        return Item(x[index], item.axes[:axis] + item.axes[axis + 1 :])
    return renamed(item, axis, x[index], cut)


def grow(p, item):
    if not item.axes:
        return None
    x, axis = item.x, p.axis(item)
    if p.rng.random() < 0.5:
        return renamed(item, axis, kt.concatenate([x, changed(x)], axis), "*2")
    widths = [(1, 2) if a == axis else (0, 0) for a in range(x.ndim)]
    return renamed(item, axis, kt.pad(x, widths), "+3")


def reshape(p, item):
    x, axes = item
    if len(axes) < 2:
        return None
    flat = x.reshape((*list(x.shape)[:-2], -1))
    if p.rng.random() < 0.5:
        return Item(changed(flat).reshape(x.shape), axes)
    return Item(flat, (*axes[:-2], f"({axes[-2]}*{axes[-1]})"))


def product(p, item):
    x, axes = item
    if not axes:
        return None
    x = x if "int" in x.dtype and p.rng.random() < 0.3 else p.real(x)
    if len(axes) >= 2 and axes[-2] in NAMES and p.rng.random() < 0.3:
        return Item(x @ kt.matrix_transpose(x), (*axes[:-1], axes[-2]))
    if axes[-1] not in NAMES:
        return None

    def weights(new):
        if p.rng.random() < 0.5:
            return p.root((axes[-1], new), x.dtype).x
        return p.root((new, axes[-1]), x.dtype).x.T

    new = p.rng.choice("pqa")
    y = x @ weights(new)
    if (draw := p.rng.random()) < 0.2:  # A sum is merged, which may turn NaN to infinity.
        y = (kt.multiply if p.wild or draw < 0.1 else kt.add)(y, x @ weights(new))
    return Item(y / 8 if x.dtype in FLOATS else y, (*axes[:-1], new))


def tame(x):
    """What an infinity reaches depends on the order of elimination, or of a chain of products."""
    return kt.where(abs(x) < 4, x, 0.5)


def contract(p, item):
    x, axes = item
    if not axes or axes[-1] not in NAMES:
        return None
    x, (inner, new) = tame(p.real(x)), p.rng.choices("pqa", k=2)
    first, second = (tame(p.root(pair, x.dtype).x) for pair in ((axes[-1], inner), (new, inner)))
    return Item(kt.einsum("...i,ij,kj->...k", x, first, second) / 16, (*axes[:-1], new))


def attend(p, item):
    """Its operands are tame, since whether a hidden value's NaN counts depends on the blocks."""
    x, axes = item
    if len(axes) < 2 or not set(axes[-2:]) <= set(NAMES):
        return None
    (*batch, queries, features), rng, query = axes, p.rng, tame(p.real(x))
    keys, mixed = rng.choice([queries, "a", "q"]), rng.choice([features, "q"])

    def operand(*names):
        leading = [name if name in NAMES and rng.random() < 0.7 else "1" for name in batch]
        return tame(p.root((*leading, *names), query.dtype).x)

    key = query if keys == queries and rng.random() < 0.5 else operand(keys, features)
    value = operand(keys, mixed) if rng.random() < 0.8 else operand(mixed, keys).mT
    options = {"causal": rng.random() < 0.5, "offset": rng.choice([0, 3, key.shape[-2] - 4])}
    if rng.random() < 0.4:
        options["mask"] = operand(rng.choice([queries, "1"]), keys) > -0.5
    if rng.random() < 0.4:
        options["bias"] = operand(rng.choice([queries, queries, "1"]), keys)
    y = kt.dot_product_attention(query, key, value, scale=rng.choice([None, 0.1]), **options)
    return Item(y, (*batch, queries, mixed))


def factorise(p, item):
    """Each vector along the last axis, or else their sum, makes a well conditioned matrix."""
    x, axes = item
    if not 0 < len(axes) < 4 or axes[-1] not in NAMES:
        return None
    x, name, linalg = tame(p.real(x)), axes[-1], kt.linalg
    is_shared = len(axes) == 2 and p.rng.random() < 0.5
    v, order = (x.sum(0) if is_shared else x), x.shape[-1]
    noise = kt.sin(v[..., None] + tame(p.root((name, name), x.dtype).x))
    a = noise / order.astype(x.dtype) + 2 * kt.eye(order, dtype=x.dtype)
    options = {"on_error": p.rng.choice(["raise", "raise", "nan"])}
    b, flipped, lower = x.T if is_shared else x[..., None], a[..., ::-1, :], p.rng.random() < 0.5
    y = p.rng.choice(
        [
            lambda: linalg.solve(flipped, b, **options),
            lambda: linalg.solve_triangular(a, b, lower=lower, **options),
            lambda: linalg.cho_solve(linalg.cholesky(a, **options), b),
            lambda: linalg.cholesky(a, upper=not lower, **options) @ b,
            lambda: linalg.inv(flipped, **options) @ b,
            lambda: kt.multiply(*linalg.slogdet(flipped, **options))[..., None, None] * b,
        ]
    )()
    return Item(y.T if is_shared else y[..., 0], axes)


def convolve(p, item):
    x, axes = item
    if len(axes) < 3 or axes[1] not in p.fixed:
        return None
    groups = p.rng.choice([1, 1, 1, p.fixed[axes[1]]])
    new = p.rng.choice("pq") if groups == 1 else axes[1]
    taps = [p.rng.choice([1, 2, 3, 3, 3, 3, 3, 5]) for _ in axes[2:]]
    if p.scale == IMAGES and p.rng.random() < 0.7:
        taps = taps[:1] * len(taps)
    weights = p.values.normal(size=(p.fixed[new], p.fixed[axes[1]] // groups, *taps)) / 4
    if p.rng.random() < 0.05:
        weights = np.rint(8 * weights)
    elif p.rng.random() < 0.05:
        weights[..., -1] = 0
    filters = kt.shared(weights.astype(p.dtype))
    p.shared.append(Item(filters, tuple(f"w{len(p.items)}.{a}" for a in range(filters.ndim))))
    p.items.insert(0, p.shared[-1])
    stride, dilation = p.rng.choice([(1, 1), (1, 1), (1, 1), (2, 1), (3, 1), (1, 2)])
    padding = p.rng.choice(["same", "same", 0, 2])
    y = kt.conv(
        p.real(x), filters, stride=stride, padding=padding, dilation=dilation, groups=groups
    )
    how = "" if (stride, padding) == (1, "same") else f"/{stride},{dilation},{padding},{taps}"
    return Item(
        y, (axes[0], new, *(f"({n}{how}{a})" if how else n for a, n in enumerate(axes[2:])))
    )


def pool(p, item):
    x, axes = item
    if len(axes) < 3:
        return None
    function, stride = p.rng.choice([kt.max_pool, kt.avg_pool]), p.rng.choice([1, 2, 3])
    window, padding = p.rng.choice([(3, 1), (3, 1), (2, 0)])
    y = function(p.real(x), (window, window), stride, padding)
    same = (stride, window) == (1, 3)
    return Item(y, (*axes[:-2], *(n if same else f"({n}/{stride},{window})" for n in axes[-2:])))


def complex_like(p, item):
    return kt.complex(p.real(item.x), p.real(p.partner(item.axes)))


def flattened(p, z):
    return p.rng.choice([z.real, z.imag, z.real - z.imag / 2, kt.conj(z).imag * z.real])


def transform(p, item):
    """Sometimes with only the low frequencies, which prunes the transforms."""
    if not item.axes:
        return None
    x, rng = p.real(item.x), p.rng
    axes = rng.sample(range(x.ndim), rng.randint(1, min(x.ndim, 2)))
    norm, sizes = rng.choice([None, "ortho", "forward"]), [x.shape[axis] for axis in axes]
    if rng.random() < 0.4:
        z = rng.choice([kt.fft.fftn, kt.fft.ifftn])(complex_like(p, item), None, axes, norm)
        return Item(flattened(p, z), item.axes)
    kept = [
        rng.choice([slice(None), slice(3)]) if a in axes else slice(None) for a in range(x.ndim)
    ]
    half = kt.fft.rfftn(x, None, axes, norm)[tuple(kept)]
    return Item(kt.fft.irfftn(half * rng.choice([1, 0.5 - 1j]), sizes, axes, norm), item.axes)


def in_the_plane(p, item):
    z, w, rng = complex_like(p, item), complex_like(p, item), p.rng
    for _ in range(rng.randint(1, 3)):
        axis = p.axis(item) if item.axes else None
        choices = [
            z * w,
            z / (w + 3),
            z + 1j * w,
            kt.where(w.real > 0, z, w),
            z**2,
            z / (abs(z) + 1),
        ]
        choices += [f(z / 2) for f in named("exp sqrt log sin tanh conj")]
        if axis is not None:
            choices += [kt.flip(z, axis), kt.cumsum(z, axis), w + z.mean(axis, keepdims=True)] * 2
        if z.ndim >= 2:
            choices += [z @ (kt.matrix_transpose(w) @ z) / 64] * 2
        z = rng.choice(choices)
    return Item(flattened(p, z), item.axes)


def in_half(p, item):
    x, y = (p.real(v).astype("float16") for v in (item.x, p.partner(item.axes)))
    return Item(p.rng.choice(ARITHMETIC)(x, y).astype(p.dtype), item.axes)


def widen(p, item):
    x, axes = item
    if not axes or axes[-1] not in NAMES:
        return None
    new, flipped = p.rng.choice("pqa"), p.rng.random() < 0.5
    weights = tame(p.root((new, axes[-1]) if flipped else (axes[-1], new)).x).astype("float16")
    y = tame(p.real(x)).astype("float32") @ (weights.T if flipped else weights)
    return Item(y.astype(p.dtype) / 8, (*axes[:-1], new))


def in_integers(p, item):
    """A last term makes every step 1, so that no result hangs on how a level was rounded."""
    x, axes = item
    if not axes or axes[-1] not in p.fixed:
        return None
    new, bits, depth = p.rng.choice("pq"), p.rng.choice([8, 4]), p.fixed[axes[-1]] + 1
    half, layer = 1 << bits - 1, kt.nn.Linear(depth, p.fixed[new], rng=0, bias=False)
    levels = np.random.default_rng(depth).integers(1 - half, half, (depth, p.fixed[new]))
    levels[-1] = -half
    layer.weight.set_value(levels.astype("float32"))
    kt.nn.quantize(layer, bits, group=max(16, 1 << (depth - 1).bit_length()))
    terms = p.converted(p.real(x), "int8").astype("float32")
    terms = kt.pad(terms, [(0, 0)] * (x.ndim - 1) + [(0, 1)], constant_values=127)
    y = kt.clone(layer(terms), {w: w.get_value() for w in (layer.levels, layer.steps)})
    return Item(y.astype(p.dtype) / (128 * half), (*axes[:-1], new))


def nested(p, items):
    """Some random steps from these items, inside a loop or a branch."""
    outer, p.items = p.items, [*p.items, *items]
    p.depth += 1
    for _ in range(p.rng.randint(1, 4)):
        steps = p.own_steps + (STEPS[:-3] if p.depth > 1 else STEPS)
        made = p.rng.choice(steps)(p, p.rng.choice(p.items[-2:]))
        if made is not None and len(made.axes) <= 3:
            p.items.append(made)
    p.depth -= 1
    made = [item for item in p.items if item not in outer]
    p.items = outer + [item for item in made if item in p.inputs or item in p.shared]
    return [item for item in made if item not in p.items] or items


def blend(p, item, others):
    """Something of the shape of `item` that depends on the last of `others`."""
    same = [other.x for other in others if other.axes == item.axes] or [item.x]
    return p.converted(
        kt.tanh(p.real(same[-1]) + kt.sin(p.real(others[-1].x)).sum() / 8), item.x.dtype
    )


def loop(p, item):
    x, axes = item
    if not axes or axes[0] == "1":
        return None
    if p.depth and p.scale is not SMALL:  # The judge would take hours over so many steps.
        return None
    shown = []

    def step(state, row):
        carry, count = state
        made = nested(p, [Item(row, axes[1:]), Item(carry + row, axes[1:])])
        shown[:] = [p.rng.choice(made)]
        return (blend(p, Item(carry, axes[1:]), made), count + 1), shown[0].x

    stop = p.rng.choice([None, None, lambda state: state[1] >= 3])
    init = (changed(x.sum(0).astype(x.dtype)), kt.constant(0, "int64"))
    (last, _), ys = kt.scan(step, init, x, reverse=p.rng.random() < 0.3, until=stop)
    stacked = Item(ys, (f"({axes[0]}<=3)" if stop else axes[0], *shown[0].axes))
    return p.rng.choice([stacked, stacked, Item(last, axes[1:]), Item(ys[-1], shown[0].axes)])


def simulate(p, item):
    """A loop that carries a whole tensor, whose rows are often examples that never meet."""
    x, axes = p.real(item.x), item.axes
    if not axes or axes[0] == "1" or p.depth > (p.scale is SMALL):
        return None
    rng, kind = p.rng, p.rng.choice(["steps", "steps", "rows", "branch", "stops"])
    if rng.random() < 0.6:  # Lanes need a known size for each example.
        x = kt.stack([x[(slice(None), *[slice(1)] * (x.ndim - 1))].sum(range(1, x.ndim))] * 3, 1)
        x, axes = kt.sin(x * np.array([1, 2, 3], x.dtype)), (axes[0], "three")
    shown = []

    def step(state, _):
        h, t = state
        scaled = Item(kt.sin(h) * kt.cos(t.astype(h.dtype)), axes)
        if kind == "rows":
            at = t % kt.maximum(h.shape[0], 1)
            index = rng.choice([slice(at, at + 1), kt.arange(h.shape[0])[at : at + 1]])
            new = rng.choice([kt.set_subtensor, kt.inc_subtensor])(h[index], scaled.x[index])
            new = kt.ifelse(t % 3 > 0, new, h) if rng.random() < 0.4 else new
            shown[:] = [Item(new[:1].sum(0) + rng.choice([new, h])[-1:].sum(0), axes[1:])]
            return (new, t + 1), shown[0].x
        made = nested(p, [scaled, Item(h, axes)])
        same = [other.x for other in made if other.axes == axes] or [scaled.x]
        new = p.converted(kt.tanh(p.real(same[-1]) + scaled.x), h.dtype)
        shown[:] = [rng.choice([Item(new, axes), rng.choice(made)])]
        new = kt.ifelse(t % 2 > 0, new, 0.5 * h) if kind == "branch" else new
        return (new, t + 1), shown[0].x

    def example(row, limit):
        def advance(state):
            return kt.sin(state[0]) + row, state[1] + 1

        return kt.while_loop(lambda s: s[1] < limit, advance, (row, kt.constant(0, "int64")))[0]

    if kind == "stops":
        return Item(kt.vmap(example)(x, kt.arange(x.shape[0]) * 7 % 5), axes)
    (last, _), ys = kt.scan(step, (x, kt.constant(0, "int64")), length=4)
    return rng.choice([Item(last, axes), Item(last, axes), Item(ys, ("four", *shown[0].axes))])


def branch(p, item):
    condition = p.rng.choice(p.inputs + p.shared).x.sum() > 0.01
    sides = [blend(p, item, nested(p, [Item(x, item.axes)])) for x in (item.x, changed(item.x))]
    return Item(kt.ifelse(condition, *sides), item.axes)


STEPS = [unary, unary, binary, binary, binary, cast, compare, integral, integral, transpose, reduce]
STEPS += [along_axis, look_up, part, grow, reshape, product, convolve, pool, loop, simulate, branch]


def eager_threads():
    """Make small work take the paths of large work: partitions, tiles, partials and waves."""
    # A module that was first imported under the patches would keep their values.
    importlib.import_module("kroton.targets.cpu.compiler")
    patches = [
        mock.patch("kroton.compiler.plan.splits.SMALL_WORK", 8),
        mock.patch("kroton.compiler.plan.splits._SHORTEST_ROW", 4),
        mock.patch("kroton.compiler.plan.nests._WORK_PER_PARTITION", 16),
        mock.patch("kroton.compiler.plan.nests._SHORTEST_OWNED_ROW", 2),
        mock.patch("kroton.compiler.rewrite.sizing._FEWEST_NARROW_ROWS", 8),
        mock.patch("kroton.ops.contraction._LARGEST_WIDENED_FIRST", 4),
        mock.patch.multiple("kroton.compiler.plan.unrolling", _FEWEST_POINTS=8, _FEWEST_LANES=2),
        mock.patch.multiple("kroton.compiler.plan.packing", _FEWEST_READS=2, _FEWEST_LANES=2),
        mock.patch("kroton.compiler.plan.tiling._HEAVY_ROW", 100),
        mock.patch.multiple(
            "kroton.compiler.plan.waves", _BUSY_WORK=100, _FULL_WORK=2000, _LEAST_WORK=0
        ),
        mock.patch("kroton.runtime.programs._LARGEST_COPIED", 0),
        mock.patch("kroton.compiler.plan.tiling.CACHED_BYTES", 256),
        mock.patch("kroton.compiler.plan.strips.CACHED_BYTES", 64),
        mock.patch.multiple("kroton.compiler.plan.fetching", _COLD_BYTES=0, _BUSY_COST=8),
        mock.patch.multiple(
            "kroton.targets.cpu.matmul", LEAST_ROWS=1, _SMALLEST_STREAMED=16, _MOST_CACHED=0
        ),
        mock.patch("kroton.targets.cpu.conv._LEAST_PIXELS", 4),
        mock.patch.multiple(
            "kroton.targets.cpu.whole_loops",
            _WORTH_A_CALL=64,
            _SERIAL_WORK=2000,
            _FIRST_LEVEL_BYTES=256,
            _FEWEST_IN_A_TILE=1,
            _FIRST_ROWS=1,
        ),
    ]
    stack = ExitStack()
    for patch in patches:
        stack.enter_context(patch)
    return stack


def eager_winograd(overlaps):
    """Use Winograd's method wherever it can run, with the images' gradient in one of its forms."""
    return mock.patch.multiple(
        "kroton.targets.cpu.winograd",
        _WORTHWHILE=np.inf,
        _FEWEST_CHANNELS=0,
        _overlap_choices=lambda batch, threads: (overlaps,),
    )


def uses_winograd(f):
    """In how many kernels of a profiled function."""
    return sum("Winograd" in kernel.name for kernel in f.profile.kernels)
