"""Each type of function under its own arguments, such as `sum(x, axes, keep_dims)`."""

from . import functions as _functions
from ._declare import DECLARED

globals().update({name: f for name, f in vars(_functions).items() if not name.startswith("_")})
globals().update({f.__name__: f for f in DECLARED.values()})
