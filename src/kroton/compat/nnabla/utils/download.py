"""Fetch a file once, and keep it in the data home."""

from __future__ import annotations

import os
import shutil
import urllib.request
from http.client import HTTPException
from typing import IO, Any

from kroton.errors import DataError
from kroton.extend.system import replacing

from ..logger import logger

__all__ = ["download", "get_data_home"]

_SECONDS_OF_SILENCE = 60


def get_data_home() -> str:
    home = os.path.expanduser(os.path.join("~", "nnabla_data"))
    os.makedirs(home, exist_ok=True)
    return home


def download(
    url: str, output_file: Any = None, open_file: bool = True, allow_overwrite: bool = False
) -> IO[bytes] | None:
    """Fetch `url` unless its file is already there. A failed transfer leaves no file."""
    path = output_file or os.path.join(get_data_home(), url.rpartition("/")[2])
    if os.path.isdir(path):
        raise DataError(f"cannot download {url} to the directory {path}; give an output_file")
    if os.path.exists(path) and not allow_overwrite:
        logger.info("Using %s. Remove it to download it again.", path)
    else:
        logger.info("Downloading %s to %s", url, path)
        with replacing(path) as draft, open(draft, "wb") as file:
            try:
                with urllib.request.urlopen(url, timeout=_SECONDS_OF_SILENCE) as response:
                    shutil.copyfileobj(response, file)
                    promised = int(response.headers.get("Content-Length", file.tell()))
            except (OSError, HTTPException) as error:
                error.add_note(f"Could not download {url}. A copy at {path} would be used instead.")
                raise
            if file.tell() != promised:
                raise DataError(f"{url} ended after {file.tell()} of {promised} bytes")
    return open(path, "rb") if open_file else None
