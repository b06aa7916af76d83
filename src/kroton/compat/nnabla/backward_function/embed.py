"""The gradient of `F.embed`, as a function."""

from ..backward_functions import registry
from .backward_function import LinearFilterGrad

embed_backward = registry["Embed"]


class EmbedFilterGrad(LinearFilterGrad):
    forward = "embed"
    skips = False
