"""Settings, from NNabla's configuration files."""

import configparser
import os

__all__ = ["nnabla_config"]

_PREFIX = "%(asctime)s [%(name)s][%(levelname)s]: "
_DEFAULTS = {
    "DATA_ITERATOR": {
        "cache_file_format": ".npy",
        "cache_file_cache_num_of_threads": "4",
        "data_source_buffer_max_size": str(2**30),
        "data_source_file_cache_location": "",
        "data_source_file_cache_num_of_threads": "10",
        "data_source_file_cache_size": "100",
    },
    "LOG": {
        "log_console_format": _PREFIX + "%(message)s",
        "log_console_level": "INFO",
        "log_file_format": _PREFIX + "%(pathname)s : %(funcName)s : %(lineno)s : %(message)s",
        "log_file_level": "DEBUG",
        "log_file_name": "",
    },
    "MISC": {"misc_show_progress": "True", "nnp_param_format": ".h5"},
}
_FILES = ["/etc/nnabla.conf", os.path.expanduser("~/.nnabla"), "nnabla.conf"]

nnabla_config = configparser.RawConfigParser()
nnabla_config.read_dict(_DEFAULTS)
nnabla_config.read([*_FILES, os.environ.get("NNABLA_CONFIG_FILE_PATH", "")], "utf-8-sig")
