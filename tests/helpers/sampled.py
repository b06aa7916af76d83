"""A pytest plugin for slow machines: `--one-in N` runs a sample that only names decide."""

import zlib


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1, help="run about one test in so many")
    parser.addoption("--tenth-of", action="append", default=[], help="a path to thin out further")


def pytest_collection_modifyitems(config, items):
    kept, left = [], []
    for item in items:
        is_thinned = item.nodeid.startswith(tuple(config.getoption("--tenth-of")))
        period = config.getoption("--one-in") * (10 if is_thinned else 1)
        skips = zlib.crc32(item.nodeid.encode()) % period
        (left if skips else kept).append(item)
    config.hook.pytest_deselected(items=left)
    items[:] = kept
