"""Build the executor. All other settings are in pyproject.toml."""

from glob import glob

import numpy
from setuptools import Extension, setup

executor = Extension(
    "kroton._executor",
    sources=sorted(glob("src/kroton/runtime/executor/*.c")),
    depends=sorted(glob("src/kroton/runtime/executor/*.h")),
    include_dirs=[numpy.get_include()],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
    extra_compile_args=["-O2", "-pthread", "-fvisibility=hidden"],
    extra_link_args=["-pthread"],
)

setup(ext_modules=[executor], options={"bdist_wheel": {"py_limited_api": "cp311"}})
