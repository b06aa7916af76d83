"""Cross-build a wheel for each system into dist/, and check what they link to: `make wheels`."""

import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from macholib import mach_o
from macholib.MachO import MachO
from systems import MACOS, ROOT, SYSTEMS, System, run

SETTINGS = """
[egg_info]
egg_base = {work}
[build]
build_base = {work}/build
[build_ext]
zig_target = {system.zig}
include_dirs = {python.headers}:{python.packages}/numpy/_core/include
library_dirs = {python.prefix}/libs
[bdist_wheel]
plat_name = {system.wheel}
"""


def build(system: System) -> Path:
    """Against that system's own Python and NumPy, whose headers state the sizes of its types."""
    python = system.python()
    python.install("numpy>=2")
    with tempfile.TemporaryDirectory() as work:
        settings = Path(work, "setup.cfg")
        settings.write_text(SETTINGS.format(work=work, system=system, python=python))
        options = ["--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", work]
        run(sys.executable, "-m", "pip", "wheel", *options, ROOT, DIST_EXTRA_CONFIG=settings)
        (wheel,) = Path(work).glob("*.whl")
        (ROOT / "dist").mkdir(exist_ok=True)
        return Path(shutil.copy(wheel, ROOT / "dist"))


def check_macos_linkage(wheel: Path) -> None:
    """As delocate would, whose tools need a Mac. Apple's Arm cores run no unsigned code."""
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as folder:
        (header,) = MachO(archive.extract("kroton/_executor.abi3.so", folder)).headers
    commands = {load.cmd: command for load, command, _ in header.commands}
    found = {
        "processor": mach_o.CPU_TYPE_NAMES[header.header.cputype],
        "libraries": [name for _, _, name in header.walkRelocatables()],
        "oldest macOS": commands[mach_o.LC_BUILD_VERSION].minos >> 16,
        "signed": mach_o.LC_CODE_SIGNATURE in commands,
    }
    if list(found.values()) != ["ARM64", ["/usr/lib/libSystem.B.dylib"], 11, True]:
        sys.exit(f"{wheel.name} would not load on every Mac that its name admits: {found}")


if __name__ == "__main__":
    wheels = {system: build(system) for system in SYSTEMS}
    check_macos_linkage(wheels[MACOS])
    run(sys.executable, "-m", "abi3audit", "--strict", *wheels.values())
    print(*wheels.values(), sep="\n")
