"""PyTensor's graphs, and so PyMC's models, on kroton. The import registers the mode `KROTON`."""

from kroton.pytensor import _loading

with _loading.importing_pytensor() as _is_default:
    from kroton.pytensor.linker import KROTON, KrotonLinker, use
    from kroton.pytensor.sampling import sample

if _is_default:
    use()

__all__ = ["KROTON", "KrotonLinker", "sample", "use"]
