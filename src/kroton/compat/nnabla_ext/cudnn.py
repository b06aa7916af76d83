"""The same as `nnabla_ext.cuda`."""

from .cuda import *
from .cuda import __version__
