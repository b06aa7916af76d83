"""The logger. As in the original, importing it sets up logging unless the program has."""

import logging

from .config import nnabla_config

__all__ = ["logger"]

_settings = nnabla_config["LOG"]
logging.basicConfig(level=_settings["log_console_level"], format=_settings["log_console_format"])
if _settings["log_file_name"]:
    _handler = logging.FileHandler(_settings["log_file_name"], encoding="utf-8")
    _handler.setLevel(_settings["log_file_level"])
    _handler.setFormatter(logging.Formatter(_settings["log_file_format"]))
    logging.getLogger().addHandler(_handler)

logger = logging.getLogger("nnabla")
