"""The verifier catches a planted fault in each pass of the planner."""

from unittest import mock

import numpy as np
import pytest

import kroton as kt
from kroton.compiler.plan import planner, schedule, tiling, waves
from kroton.compiler.plan.verifier import InvalidPlanError
from planted_faults import early_reuse
from support import randn


def train():
    x, rows = kt.matrix(dtype="float64"), kt.vector(dtype="int64")
    w, count = kt.shared(randn(300, 300)), kt.shared(0.0)
    hidden = kt.tanh(kt.tanh(x @ w)[::-1] @ w)
    loss = (hidden.T @ hidden)[rows].sum()
    f = kt.function([x, rows], loss, updates={w: w - kt.grad(loss, w), count: count + 1})
    return f(randn(400, 300), np.arange(3))


def forgetful_lowering():
    sound = planner.lower_to_steps

    def without_a_step(*given):
        plan, steps = sound(*given)
        return plan, steps[1:]

    return mock.patch.object(planner, "lower_to_steps", without_a_step)


def reversed_regions():
    sound = planner.group_into_regions
    return mock.patch.object(planner, "group_into_regions", lambda *given: sound(*given)[::-1])


def careless_grouping():
    def any_common_rows(region, step):
        return [rows for rows in region.pitches if rows in step.splits]

    return mock.patch.object(schedule._Growing, "options", any_common_rows)


def early_commit():
    sound = planner.group_into_regions

    def counting_first(*given):
        def only_counts(region):
            return all(b.elements == 1 for step in region.steps for b in step.reads + step.writes)

        with mock.patch.object(schedule, "can_fail", lambda step: False):
            return sorted(sound(*given), key=lambda r: not (only_counts(r) and r.steps[-1].commits))

    return mock.patch.object(planner, "group_into_regions", counting_first)


def everything_in_tiles():
    sound = tiling._tile
    return mock.patch.object(
        tiling, "_tile", lambda region, private, *rest: sound(region, region.local, *rest)
    )


def hasty_waves():
    return mock.patch.object(waves, "dependencies", lambda steps: {})


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (forgetful_lowering, "after lowering.*nothing has written"),
        (reversed_regions, "after grouping.*runs before"),
        (careless_grouping, "after grouping.*outside their own rows"),
        (early_commit, "after scheduling.*can still fail"),
        (everything_in_tiles, "after scheduling.*another's tile"),
        (hasty_waves, "after forming waves.*does not wait"),
        (early_reuse, "after memory planning"),
    ],
)
def test_it_catches(fault, message):
    settings = kt.config.change(verify=True, num_threads=2)
    with settings, fault(), pytest.raises(InvalidPlanError, match=message):
        train()


def test_it_accepts_the_sound_planner():
    with kt.config.change(verify=True):
        assert np.isfinite(train())
