"""Where the files of models are kept."""

import os
from typing import Any

from kroton.errors import UnsupportedError

from ..utils.download import get_data_home

__all__ = ["get_model_home"]


def get_model_home() -> str:
    home = os.path.join(get_data_home(), "nnp_models")
    os.makedirs(home, exist_ok=True)
    return home


class NotProvided:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnsupportedError(
            f"kroton does not provide Sony's pretrained {type(self).__name__}. If you have its "
            ".nnp file, load that with nnabla.utils.nnp_graph.NnpLoader"
        )
