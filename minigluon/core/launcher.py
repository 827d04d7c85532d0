"""What an MPI launcher says of this process in its environment."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

# What launchers call the number of ranks, in the job and on this machine. Slurm's come last, since
# another launcher may run inside its step, and are the step's: a batch script is no rank.
_SIZE = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "JSM_NAMESPACE_SIZE"
_SLURM_SIZE, _SLURM_LOCAL_SIZE = "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"
_LOCAL_SIZE = (
    *("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"),
    *("PALS_LOCAL_SIZE", "JSM_NAMESPACE_LOCAL_SIZE"),
)
_RANK = "PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE"


def _count(variables: Sequence[str]) -> int:
    """The first that is set, or 0. Slurm writes `4(x2)` for four on each of two machines."""
    numbers = (re.match("[0-9]+", os.environ.get(name, "")) for name in variables)
    return next((int(number[0]) for number in numbers if number), 0)


def ranks_in_job() -> int:
    """Return the job's number of ranks; 1 without a launcher, or if it does not say."""
    return _count((*_SIZE, _SLURM_SIZE)) or 1


def may_have_peers() -> bool:
    """Whether a launcher has started several ranks, or has left it to MPI to say how many."""
    size = _count((*_SIZE, _SLURM_SIZE))
    return size > 1 if size else any(name in os.environ for name in _RANK)


def ranks_on_this_machine() -> int:
    """Return the number of ranks on this machine; 1 without a launcher."""
    return _count((*_LOCAL_SIZE, _SLURM_LOCAL_SIZE)) or 1
