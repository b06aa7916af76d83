"""Build the executor. All other settings are in pyproject.toml."""

import subprocess
import sys
import sysconfig
from glob import glob
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(
        "kroton does not support free-threaded Python, since its executor relies on the GIL. "
        "Use the ordinary build of this version: kroton's kernels run on all cores there too."
    )


class BuildExecutor(build_ext):
    """Zig's Clang builds for other systems, and on Windows, where MSVC lacks the C that we use.

    For another system, `include_dirs` and `library_dirs` must be those of its Python and NumPy.
    """

    user_options = [*build_ext.user_options, ("zig-target=", None, "such as aarch64-macos")]  # noqa: RUF012

    def initialize_options(self):
        super().initialize_options()
        self.zig_target = "x86_64-windows-gnu" if sysconfig.get_platform() == "win-amd64" else ""

    def get_ext_filename(self, fullname):
        if "windows" in self.zig_target:
            return str(Path(*fullname.split(".")).with_suffix(".pyd"))
        return super().get_ext_filename(fullname)

    def build_extension(self, ext):
        if not self.zig_target:
            return super().build_extension(ext)
        output = Path(self.get_ext_fullpath(ext.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-target", self.zig_target, "-shared", "-s", *ext.extra_compile_args]
        flags += [f"-D{name}={value}" for name, value in ext.define_macros]
        flags += [f"-I{folder}" for folder in (*self.include_dirs, *ext.include_dirs)]
        if "windows" in self.zig_target:
            # Older headers know that the system has 64 bits only if the compiler is MSVC.
            flags += ["-DMS_WIN64=", *(f"-L{folder}" for folder in self.library_dirs), "-lpython3"]
            flags += [f"-Wl,--out-implib,{Path(self.build_temp, 'executor.lib')}"]
            Path(self.build_temp).mkdir(parents=True, exist_ok=True)
        elif "macos" in self.zig_target:
            flags += ["-undefined", "dynamic_lookup"]
        command = [sys.executable, "-m", "ziglang", "cc", *ext.sources, *flags, "-o", output]
        subprocess.run(command, check=True)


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

setup(
    ext_modules=[executor],
    cmdclass={"build_ext": BuildExecutor},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
