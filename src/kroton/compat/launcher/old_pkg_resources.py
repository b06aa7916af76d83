"""The part of `pkg_resources` that libraries used to find their versions and their files."""

from __future__ import annotations

import importlib
import os
import re
from importlib import metadata
from pathlib import Path
from typing import IO, Any, NamedTuple

from kroton.compat.launcher.shims import resolve

DistributionNotFound = metadata.PackageNotFoundError


class Distribution(NamedTuple):
    project_name: str
    version: str
    location: str


def get_distribution(requirement: str) -> Distribution:
    """Any bounds on the version are ignored."""
    found = metadata.distribution(re.split(r"[^\w.-]", requirement)[0])
    return Distribution(found.name, found.version, str(found.locate_file("")))


def require(*requirements: str) -> list[Distribution]:
    return [*map(get_distribution, requirements)]


def parse_version(version: str) -> Any:
    return resolve("packaging.version:parse")(version)


def iter_entry_points(group: str, name: str | None = None) -> Any:
    return (point for point in metadata.entry_points(group=group) if name in (None, point.name))


def resource_filename(module: str, name: str) -> str:
    return os.path.join(os.path.dirname(str(importlib.import_module(module).__file__)), name)


def resource_exists(module: str, name: str) -> bool:
    return os.path.exists(resource_filename(module, name))


def resource_listdir(module: str, name: str) -> list[str]:
    return os.listdir(resource_filename(module, name))


def resource_stream(module: str, name: str) -> IO[bytes]:
    return open(resource_filename(module, name), "rb")


def resource_string(module: str, name: str) -> bytes:
    return Path(resource_filename(module, name)).read_bytes()
