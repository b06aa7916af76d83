"""Exchanging NumPy arrays at once between the ranks of a job, or between some of them."""

from kroton.distributed.job import world
from kroton.distributed.team import Team

__all__ = ["Team", "world"]
