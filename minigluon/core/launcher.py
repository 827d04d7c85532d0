"""What an MPI launcher says of this process in its environment."""

from __future__ import annotations

import os
from collections.abc import Sequence

# What launchers call the number of ranks, in the job and on this machine.
_SIZE = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"
_LOCAL_SIZE = "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"


def _count(variables: Sequence[str]) -> int:
    values = (os.environ.get(name, "") for name in variables)
    return max(1, next((int(value) for value in values if value.isdecimal()), 1))


def ranks_in_job() -> int:
    """Return the job's number of ranks; 1 without a launcher."""
    return _count(_SIZE)


def ranks_on_this_machine() -> int:
    """Return the number of ranks on this machine; 1 without a launcher."""
    return _count(_LOCAL_SIZE)
