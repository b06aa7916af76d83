"""The base of image classifiers that are kept as `.nnp` files."""

from __future__ import annotations

import os
from typing import Any, ClassVar

from kroton.errors import DataError, ShapeError, UnsupportedError

from ..._variable import Variable
from ...utils.download import download
from ...utils.nnp_graph import NnpLoader, NnpNetworkPass
from ..utils import get_model_home

__all__ = ["ImageNetBase"]


class ImageNetBase:
    """A subclass defines `_input_shape` and `__call__`, and names variables in `_KEY_VARIABLE`."""

    _KEY_VARIABLE: ClassVar[dict[str, str]] = {}

    @property
    def category_names(self) -> list[str]:
        if not hasattr(self, "_category_names"):
            raise UnsupportedError("kroton does not provide ImageNet's names; set _category_names")
        return self._category_names

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self._input_shape()

    def _input_shape(self) -> tuple[int, ...]:
        raise NotImplementedError(f"{type(self).__name__} must define _input_shape")

    def _load_nnp(self, rel_name: str, rel_url: str) -> None:
        path = os.path.join(get_model_home(), "imagenet", rel_name)
        server = os.environ.get("NNABLA_MODELS_URL_BASE")
        if not os.path.exists(path):
            if not server:
                raise UnsupportedError(f"kroton does not download Sony's models; put one at {path}")
            os.makedirs(os.path.dirname(path), exist_ok=True)
            download(f"{server.rstrip('/')}/imagenet/{rel_url}", path, open_file=False)
        self.nnp = NnpLoader(path)

    def use_up_to(self, key: str, callback: NnpNetworkPass, **fields: Any) -> None:
        if key not in self._KEY_VARIABLE:
            raise DataError(f"use_up_to must be one of {list(self._KEY_VARIABLE)}, not {key!r}")
        callback.use_up_to(self._KEY_VARIABLE[key].format(**fields))

    def get_input_var(self, input_var: Variable | None) -> Variable:
        x = Variable((1, *self.input_shape)) if input_var is None else input_var
        if x.ndim != 4 or x.shape[1] != 3:
            raise ShapeError(f"images are (batch, 3, rows, columns), not {x.shape}")
        return x

    def configure_global_average_pooling(
        self,
        callback: NnpNetworkPass,
        force_global_pooling: bool,
        check_global_pooling: bool,
        name: str,
        by_type: bool = False,
    ) -> None:
        if force_global_pooling:
            callback.force_average_pooling_global(name, by_type)
        elif check_global_pooling:
            callback.check_average_pooling_global(name, by_type)
