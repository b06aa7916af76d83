"""A pytest plugin for slow machines: `--one-in N` runs a sample that only names decide."""

import zlib


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1, help="run about one test in so many")


def pytest_collection_modifyitems(config, items):
    kept, left = [], []
    for item in items:
        skips = zlib.crc32(item.nodeid.encode()) % config.getoption("--one-in")
        (left if skips else kept).append(item)
    config.hook.pytest_deselected(items=left)
    items[:] = kept
