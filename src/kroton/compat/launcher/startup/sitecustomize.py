"""Python runs this as it starts, under `kroton run` and after `kroton enable`."""

import importlib
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_COMPAT = os.path.dirname(os.path.dirname(_HERE))


def _preload():  # type: ignore[no-untyped-def]  # noqa: ANN202  # Any Python must parse this file.
    """Import the hook and the launcher without their parents, which would bring in NumPy."""
    util = importlib.import_module("importlib.util")
    for name, file in (("hook", "hook.py"), ("launcher", os.path.join("launcher", "__init__.py"))):
        spec = util.spec_from_file_location("kroton.compat." + name, os.path.join(_COMPAT, file))
        if spec.name not in sys.modules:
            module = sys.modules[spec.name] = util.module_from_spec(spec)
            spec.loader.exec_module(module)
    sys.modules["kroton.compat.hook"].install()


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    if os.environ.get("KROTON_RUN_PREFIX") == sys.prefix:  # Not in another environment's Python.
        _preload()
        importlib.import_module("kroton.compat.launcher.session").start()
    # Hand over to the file that this one hides. `site` expects an ImportError if there is none.
    _this = sys.modules.pop(__name__)
    importlib.import_module(__name__)
elif __name__ in ("kroton-drop-ins", "kroton-shims"):
    _preload()
    if __name__ == "kroton-shims":
        importlib.import_module("kroton.compat.launcher.shims").install_shims()
