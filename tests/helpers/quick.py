"""The pytest plugin behind `make test-quick`: every package gets an equal share of a short time.

The next test always comes from the package that has had the least time so far. Within a package
the order is fixed, and takes the files in turn, so a faster machine only gets further along it.
"""

import time
import zlib
from collections import Counter, defaultdict, deque

import pytest

from folders import ROOT

SECONDS = 35
SOURCE = ROOT / "src" / "kroton"


def package_of(item):
    """The folder of the source that holds a doctest, or that a test's folder mirrors."""
    folder = item.path.parent
    return folder if folder.is_relative_to(SOURCE) else SOURCE / folder.relative_to(ROOT / "tests")


def in_turns(items):
    """One test from each file, then a second from each, in an order that only names decide."""
    taken, turn = Counter(), {}
    for item in sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode())):
        taken[item.path] += 1
        turn[item] = taken[item.path]
    return sorted(turn, key=turn.get)


def pytest_runtestloop(session):
    if session.testsfailed or session.config.option.collectonly:
        return None  # pytest's own loop reports these.
    waiting = defaultdict(deque)
    for item in in_turns(session.items):
        if (package := package_of(item)).is_dir():
            waiting[package].append(item)
    spent = dict.fromkeys(waiting, 0.0)
    while waiting:
        package = min(waiting, key=spent.get)
        if spent[package] and sum(spent.values()) > SECONDS:
            break
        item, start = waiting[package].popleft(), time.perf_counter()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        spent[package] += time.perf_counter() - start
        if not waiting[package]:
            del waiting[package]
        if session.shouldfail:
            raise pytest.Session.Failed(session.shouldfail)
    return True
