"""Make the plan of a frozen graph. `make_plan` runs the passes, and says why in that order."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace

from kroton.compiler.estimate import Estimate
from kroton.compiler.observed import Strided
from kroton.compiler.plan.analysis import analyse, in_place
from kroton.compiler.plan.lowering import lower_to_steps
from kroton.compiler.plan.merging import drop_unread_stores, merge_nests
from kroton.compiler.plan.patching import find_patches
from kroton.compiler.plan.schedule import group_into_regions
from kroton.compiler.plan.staging import Staging
from kroton.compiler.plan.steps import Plan
from kroton.compiler.plan.target import Target, is_native
from kroton.compiler.plan.tiling import choose_tiles
from kroton.compiler.plan.verifier import (
    verify_grouping,
    verify_schedule,
    verify_steps,
    verify_waves,
)
from kroton.compiler.plan.waves import form_waves
from kroton.core.frozen import FrozenGraph
from kroton.core.variable import Variable


def make_plan(
    graph: FrozenGraph,
    target: Target,
    estimate: Estimate,
    strided: Mapping[Variable, Strided],
    *,
    verify: bool = False,
) -> Plan:
    """`strided` has the inputs that are not in C order."""
    is_lowered = functools.partial(is_native, target)

    # A write in place must follow the readers of the old value, which changes the graph's order.
    updates = in_place(graph, target)
    patches = find_patches(graph, updates, is_lowered, estimate, can_undo=target.can_undo)
    if patches.early:
        graph = replace(graph, earlier=patches.earlier)

    # Staging finds the values that serve as sizes, and those must be stored.
    staging = Staging(graph, is_lowered)
    analysis = analyse(graph, target, strided, patches, staging.size_values.values())
    plan, steps = lower_to_steps(graph, target, estimate, strided, patches, staging, analysis)
    if verify:
        verify_steps(plan, steps, "lowering")

    regions = group_into_regions(steps, target.threads, estimate)
    if verify:
        verify_grouping(steps, regions)

    # Only nests of one region can merge. That leaves stores unread, which no tile should hold.
    for region in regions:
        region.steps = merge_nests(region.steps, region.rows)
    drop_unread_stores(regions, plan.read_by_the_executor)
    regions = [region for region in regions if region.steps]
    choose_tiles(regions, plan.read_by_the_executor, target.threads, estimate)
    for region in regions:
        plan.stages[region.place.stage].regions.append(region)
    if verify:
        verify_schedule(plan)

    # Whether a loop becomes one kernel depends on the work and the threads of its regions.
    target.finish(graph, plan, estimate)

    # Waves come last, since a loop that has become one kernel has no regions left to overlap.
    in_order = plan.regions
    form_waves(plan, target, estimate)
    if verify:
        verify_waves(in_order, plan.regions)
    return plan
