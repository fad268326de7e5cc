"""The job that this process is part of, from the variables that its launcher set."""

import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xlab.errors import InvalidInputError

#: Jobs on several nodes meet at one of these, which Linux does not hand out to outgoing connections.
_PORTS = range(61440, 65536)
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class _Launcher(NamedTuple):
    """The names of its variables. `identity` tells its jobs apart."""

    size: str
    rank: str
    local_size: str
    local_rank: str
    identity: tuple[str, ...]


#: One launcher may run inside another, so the innermost comes first. `sbatch` sets SLURM_NTASKS even for a
#: script that it runs once, while only `srun` sets the step's count.
_LAUNCHERS = (
    _Launcher("WORLD_SIZE", "RANK", "LOCAL_WORLD_SIZE", "LOCAL_RANK", ("TORCHELASTIC_RUN_ID",)),
    _Launcher(
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
    ),
    _Launcher(
        "PMI_SIZE", "PMI_RANK", "MPI_LOCALNRANKS", "MPI_LOCALRANKID", ("SLURM_JOB_ID", "SLURM_STEP_ID")
    ),
    _Launcher(
        "SLURM_STEP_NUM_TASKS",
        "SLURM_PROCID",
        "SLURM_STEP_TASKS_PER_NODE",
        "SLURM_LOCALID",
        ("SLURM_JOB_ID", "SLURM_STEP_ID"),
    ),
)


@dataclass(frozen=True)
class Job:
    """`host` is rank 0's, or None if all ranks are on this machine. `variable` is what gave the size."""

    name: str
    rank: int
    size: int
    local_rank: int
    host: str | None
    port: int
    variable: str


def find_job(environment: Mapping[str, str] = os.environ) -> Job | None:
    """None unless a launcher started this process among others."""
    launcher = next((x for x in _LAUNCHERS if environment.get(x.size) and environment.get(x.rank)), None)
    if launcher is None or (size := _number(environment, launcher.size)) == 1:
        return None
    if (rank := _number(environment, launcher.rank)) >= size:
        raise InvalidInputError(f"{launcher.rank} is {rank}, and must be less than {launcher.size}, {size}")
    local = next((x for x in (launcher.local_rank, "SLURM_LOCALID") if environment.get(x)), launcher.rank)
    host = _host(environment, launcher, size)
    identity = [environment.get(each, "") for each in (*launcher.identity, "MASTER_PORT", "XLAB_PORT")]
    # MPICH names no job, but on one machine its processes have one parent.
    if launcher.size == "PMI_SIZE" and host is None and not any(identity):
        identity = [str(os.getppid())]
    name = "/".join(identity)
    port = _PORTS[zlib.crc32(name.encode()) % len(_PORTS)]
    if environment.get("XLAB_PORT") and not 0 < (port := _number(environment, "XLAB_PORT")) < 65536:
        raise InvalidInputError(f"XLAB_PORT must be from 1 to 65535, not {port}")
    return Job(name, rank, size, _number(environment, local), host, port, launcher.size)


def _host(environment: Mapping[str, str], launcher: _Launcher, size: int) -> str | None:
    local_size = environment.get(launcher.local_size) or environment.get("SLURM_STEP_TASKS_PER_NODE")
    if local_size == str(size):
        return None
    # The first of a list such as gpu[07-09,12],login
    first_node = re.sub(r"\[(\d+)[^]]*]", r"\1", environment.get("SLURM_STEP_NODELIST", "")).split(",")[0]
    host = environment.get("MASTER_ADDR") or first_node
    if not local_size and (not host or host in _THIS_MACHINE):
        return None
    if not host:
        raise InvalidInputError(
            "this job spans several nodes, and its launcher does not say where rank 0 is. Set MASTER_ADDR to "
            "the name of that node in every process, as with `mpirun -x MASTER_ADDR=NODE`"
        )
    return host


def _number(environment: Mapping[str, str], name: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text := environment[name].strip()):
        raise InvalidInputError(f"the variable {name} must be a whole number, not {text!r}")
    return int(text)
