"""The linker and the mode: which of PyTensor's rewrites run, and how a call reaches kroton."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pytensor
from pytensor.compile.mode import Mode, register_linker, register_mode
from pytensor.compile.rewriting import rewrite_ofg_inner_graph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import Container, PerformLinker
from pytensor.link.utils import map_storage
from pytensor.scalar import ScalarType
from pytensor.scan.rewriting.inner_graph import rewrite_scan_inner_graph

import kroton as kt
from kroton.errors import CheckError
from kroton.pytensor import elementwise, indexing, linalg, loops, sparse, tensors  # noqa: F401
from kroton.pytensor._loading import blaming_versions
from kroton.pytensor.checks import as_declared
from kroton.pytensor.translation import kroton_type, translate

# These rewrites change values, which users' graphs rely on. The rest is left to kroton.
_REWRITES = (
    "merge1",
    "inline_ofg_expansion",
    "inline_ofg_expansion_xtensor",
    # The pass, with none of its rules. PyMC adds the one that makes a failed check minus infinity.
    "canonicalize_db",
    "stabilize",
    # It cancels a factor above and below the line, which a gradient has even where it is zero.
    "local_mul_canonizer",
    "slogdet_specialization",
    # A batched gradient repeats a shape for each example. Only one number can size a tensor.
    "local_subtensor_of_alloc",
    # PyMC stacks sizes with their checks, and a check of a size that is not picked may be false.
    "local_subtensor_make_vector",
)
# These are among the stabilising ones, but only tidy, and each makes the pass go round again.
_TIDYING = (
    "local_alloc_sink_dimshuffle",
    "local_dimshuffle_lift",
    "local_mul_switch_sink",
    "local_second_to_alloc",
    "local_useless_alloc",
    "local_useless_elemwise_comparison",
    "topo_constant_folding",
)


class KrotonLinker(PerformLinker):
    """Runs a whole graph as one function of kroton, which is `f.vm.function`."""

    required_rewrites = ("minimum_compile",)
    # kroton plans memory itself, and its loops want a row for every step.
    incompatible_rewrites = (
        "cxx_only",
        "BlasOpt",
        "fusion",
        "inplace",
        "introduce_lazy_ifelse",
        "scan_reduce_nsteps",
        "scan_reduce_trace_prealloc",
        "scan_reduce_trace_no_prealloc",
    )

    def make_all(
        self, input_storage: Any = None, output_storage: Any = None, storage_map: Any = None
    ) -> tuple[Any, ...]:
        graph = self.fgraph
        input_storage, output_storage, storage_map = map_storage(
            graph, self.schedule(graph), input_storage, output_storage, storage_map
        )
        function = compiled(graph.inputs, graph.outputs, graph.name, bool(graph.profile) or None)
        call = _caller(function, input_storage, output_storage, graph.outputs)
        vars(call).update(function=function, allow_gc=self.allow_gc, storage_map=storage_map)
        inputs = list(map(Container, graph.inputs, input_storage))
        cells = zip(graph.outputs, output_storage, strict=True)
        return call, inputs, [Container(y, cell, readonly=True) for y, cell in cells], [call], []


def compiled(
    inputs: Sequence[Any], outputs: Sequence[Any], name: str | None, profile: bool | None = None
) -> kt.Function:
    """The function of kroton that computes some variables of PyTensor from others."""
    arguments = [kroton_type(x.type)() for x in inputs]
    with blaming_versions("pytensor"):
        results = translate(inputs, outputs, arguments)
    return kt.function(
        arguments,
        results,
        on_unused_input="ignore",
        allow_input_downcast=True,
        name=name,
        profile=profile,
    )


def _caller(
    function: kt.Function, sources: list[list[Any]], targets: list[list[Any]], outputs: list[Any]
) -> Callable[[], list[Any]]:
    scalars = [i for i, y in enumerate(outputs) if isinstance(y.type, ScalarType)]

    def call() -> list[Any]:
        try:
            results = function(*[cell[0] for cell in sources])
        except CheckError as error:
            raise as_declared(error) from None
        for i in scalars:
            results[i] = results[i][()]
        for cell, result in zip(targets, results):  # noqa: B905 (a keyword would slow each call)
            cell[0] = result
        return results

    return call


@rewrite_ofg_inner_graph.register(KrotonLinker)
@rewrite_scan_inner_graph.register(KrotonLinker)
def _rewrite_inner_graph(linker: Any, op: Any, node: Any, inner: Any, *, mode: Any) -> None:
    mode.excluding("symbolic_op_recognition").optimizer.rewrite(inner)


def use() -> None:
    """Make `KROTON` the default mode of PyTensor, and so of all of PyMC."""
    pytensor.config.mode = KROTON


KROTON = Mode(KrotonLinker(), RewriteDatabaseQuery(_REWRITES, exclude=_TIDYING))
register_linker("kroton", KROTON.linker)
register_mode("KROTON", KROTON)
