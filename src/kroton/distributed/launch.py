"""What the environment says of the launcher that started this process."""

from __future__ import annotations

import os

from kroton.errors import ConfigError

JOINED = "KROTON_RANK_PID"  # A rank's children inherit the launcher's variables, and are no ranks.

# Each launcher's variables for the rank and the size. MPI's come first: inside a Slurm allocation,
# `mpiexec` starts its daemons with `srun`, and its ranks inherit the variables of those.
_LAUNCHERS = (
    ("PMI_RANK", "PMI_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_CHOICES = {"": None} | dict.fromkeys(("on", "true", "yes", "1"), True)
_CHOICES |= dict.fromkeys(("off", "false", "no", "0"), False)


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None


def _rank_and_size() -> tuple[int | None, int | None]:
    for rank_name, size_name in _LAUNCHERS:
        if (rank := _number(rank_name)) is not None:
            # The script of `sbatch` is task 0 of no step, and is alone whatever was allocated.
            is_script = rank_name == "SLURM_PROCID" and not rank and size_name not in os.environ
            return rank, 1 if is_script else _number(size_name)
    return None, 1


def launched_size() -> int | None:
    """How many processes the launcher started, if it says."""
    return _rank_and_size()[1]


def launched_rank() -> int | None:
    """This process's number, if it is one of several that a launcher started."""
    rank, size = _rank_and_size()
    return rank if size != 1 and _number(JOINED) in (None, os.getpid()) else None


def chosen_by_variable() -> bool | None:
    """Whether `KROTON_DISTRIBUTED` makes the processes one job, or None if it is not set."""
    text = os.environ.get("KROTON_DISTRIBUTED", "")
    if (word := text.strip().lower()) not in _CHOICES:
        raise ConfigError(f"KROTON_DISTRIBUTED must be on or off, not {text!r}")
    return _CHOICES[word]
