"""Facts about the platform that C code is built for."""

from ..configdefaults import local_bitwidth, python_int_bitwidth


def get_lib_extension() -> str:
    return "so"
