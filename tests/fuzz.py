"""The command behind `make fuzz`. The fuzzer is `helpers/fuzzer.py`."""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).with_name("helpers")))
    importlib.import_module("fuzzer").main()
