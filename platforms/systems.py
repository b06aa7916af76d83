"""The systems that kroton has wheels for, and a Python of each, unpacked on this machine."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "platforms"
OLDEST_PYTHON = "3.11"


def run(*command: object, **environment: object) -> None:
    settings = os.environ | {name: str(value) for name, value in environment.items()}
    settings.pop("PYTHONPATH", None)  # It could put the source in the wheel's place.
    try:
        status = subprocess.run(list(map(str, command)), env=settings, cwd=ROOT).returncode
    except FileNotFoundError:
        sys.exit(f"{command[0]} is not installed; docs/install.md lists what this command needs")
    if status:
        sys.exit(f"failed with status {status}: {' '.join(map(str, command))}")


@dataclass(frozen=True)
class System:
    """One system, by the name that each tool has for it."""

    conda: str
    zig: str
    uv: str
    wheel: str
    runtime: tuple[str, ...] = ()  # What its Python needs of conda-forge to run here.

    def python(self, version: str = OLDEST_PYTHON, libraries: str = "newest") -> "Python":
        python = Python(self, version, BUILD / f"{self.conda}-{version}-{libraries}")
        done = python.prefix / ".unpacked"
        if not done.exists():
            shutil.rmtree(python.prefix, ignore_errors=True)
            options = ["--quiet", "--yes", "--prefix", python.prefix, "--platform", self.conda]
            options += ["--override-channels", "--channel", "conda-forge"]
            run("micromamba", "create", *options, f"python={version}", *self.runtime)
            done.touch()
        return python


@dataclass(frozen=True)
class Python:
    system: System
    version: str
    prefix: Path

    @property
    def packages(self) -> Path:
        library = "Lib" if self.system is WINDOWS else f"lib/python{self.version}"
        return self.prefix / library / "site-packages"

    @property
    def headers(self) -> Path:
        return self.prefix / "include" / ("" if self.system is WINDOWS else f"python{self.version}")

    def install(self, *requirements: object) -> None:
        options = ["--quiet", "--only-binary", ":all:", "--target", self.packages]
        options += ["--python-platform", self.system.uv, "--python-version", self.version]
        run(sys.executable, "-m", "uv", "pip", "install", *options, *requirements)


LINUX = System(
    "linux-64", "x86_64-linux-gnu.2.17", "x86_64-manylinux_2_28", "manylinux_2_17_x86_64"
)
ARM = System(
    "linux-aarch64",
    "aarch64-linux-gnu.2.17",
    "aarch64-manylinux_2_28",
    "manylinux_2_17_aarch64",
    ("sysroot_linux-aarch64=2.28", "libstdcxx"),
)
MACOS = System("osx-arm64", "aarch64-macos.11.0", "aarch64-apple-darwin", "macosx_11_0_arm64")
WINDOWS = System("win-64", "x86_64-windows-gnu", "x86_64-pc-windows-msvc", "win_amd64")
SYSTEMS = (LINUX, ARM, MACOS, WINDOWS)
