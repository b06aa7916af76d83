"""Random loop bodies, and the derivatives by which a loop is compared with its unrolled form."""

from hypothesis import strategies as st

import kroton as kt

WIDTH = 3

# Each takes two vectors and a matrix, and keeps values small.
_OPERATIONS = {
    "add": lambda a, b, w: 0.6 * a + 0.4 * b,
    "multiply": lambda a, b, w: kt.sin(a * b),
    "layer": lambda a, b, w: kt.tanh(kt.matmul(a, w) + b),
    "gate": lambda a, b, w: a * kt.sigmoid(b),
    "pool": lambda a, b, w: a - kt.mean(b),
    "shift": lambda a, b, w: kt.concatenate([a[1:], b[:1]]),
    "log softmax": lambda a, b, w: kt.log(kt.softmax(a)) * 0.3,
    "where": lambda a, b, w: kt.where(a > 0.1234, kt.sqrt(a), b),
    "branch": lambda a, b, w: kt.ifelse(a[0] > 0.1234, kt.log(a[0]) * b, kt.cos(b)),
    "invariant": lambda a, b, w: a * kt.cos(w[0]),
    "blocked": lambda a, b, w: a + 0.5 * kt.zero_grad(b),
}
_PICK = st.integers(0, 11)


def programs(results):
    """Operations on earlier values, and which of all the values to return."""
    line = st.tuples(st.sampled_from(sorted(_OPERATIONS)), _PICK, _PICK)
    picks = st.lists(_PICK, min_size=results, max_size=results)
    return st.tuples(st.lists(line, min_size=2, max_size=5), picks)


def run(program, operands, w):
    lines, picks = program
    values = list(operands)

    def earlier(pick):
        return values[-1 - pick % len(values)]

    for name, a, b in lines:
        values.append(_OPERATIONS[name](earlier(a), earlier(b), w))
    return [earlier(pick % (len(lines) + 1)) for pick in picks]


def with_derivatives(outputs, inputs):
    """The outputs, the gradients of a cost, and second derivatives in both modes."""
    cost = sum(kt.sum(kt.sin(y + i)) for i, y in enumerate(outputs))
    points = [kt.cos(kt.disconnected_grad(x)) for x in inputs]
    slopes = kt.grad(cost, inputs, disconnected_inputs="ignore")
    along = sum(kt.sum(g * v) for g, v in zip(slopes, points, strict=True))
    second = kt.grad(along, inputs, disconnected_inputs="ignore")
    pushed = kt.Rop([cost, along], inputs, points, disconnected_outputs="ignore")
    return [*outputs, *slopes, *second, *pushed]
