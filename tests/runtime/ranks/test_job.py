"""What each launcher's variables say about a process."""

import pytest

from xlab.errors import InvalidInputError
from xlab.runtime.ranks.job import find_job


def job(text):
    return find_job(dict(each.split("=") for each in text.split()))


TORCHRUN = "RANK=5 WORLD_SIZE=8 MASTER_ADDR=gpu1 MASTER_PORT=29500"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=1 PMIX_NAMESPACE=a"
SLURM = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 SLURM_JOB_ID=7 SLURM_STEP_ID=0"


@pytest.mark.parametrize(
    ("variables", "local_rank", "host"),
    [
        (f"{TORCHRUN} LOCAL_RANK=5 LOCAL_WORLD_SIZE=8", 5, None),
        (f"{TORCHRUN} LOCAL_RANK=1 LOCAL_WORLD_SIZE=4", 1, "gpu1"),
        (f"{TORCHRUN} LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", 1, "gpu1"),
        ("RANK=5 WORLD_SIZE=8 MASTER_ADDR=localhost", 5, None),
        (f"{OPEN_MPI} OMPI_COMM_WORLD_LOCAL_SIZE=8", 1, None),
        (f"{OPEN_MPI} OMPI_COMM_WORLD_LOCAL_SIZE=4 MASTER_ADDR=10.0.0.1", 1, "10.0.0.1"),
        ("PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=5 MPI_LOCALNRANKS=8", 5, None),
        (f"{SLURM} SLURM_STEP_TASKS_PER_NODE=8 SLURM_STEP_NODELIST=gpu3", 1, None),
        (f"{SLURM} SLURM_STEP_TASKS_PER_NODE=4(x2) SLURM_STEP_NODELIST=r[1,3]n[07-09],b", 1, "r1n07"),
        (f"{SLURM} PMI_RANK=5 PMI_SIZE=8 SLURM_STEP_TASKS_PER_NODE=5,3 SLURM_STEP_NODELIST=a,b", 1, "a"),
    ],
)
def test_a_process_knows_its_place_and_leaves_the_network_alone_on_one_machine(variables, local_rank, host):
    found = job(variables)
    assert (found.rank, found.size, found.local_rank, found.host) == (5, 8, local_rank, host)


@pytest.mark.parametrize("variables", ["", "RANK=0 WORLD_SIZE=1", "RANK=3", "SLURM_PROCID=0 SLURM_NTASKS=8"])
def test_a_lone_process_has_no_job(variables):
    assert job(variables) is None


def test_jobs_meet_at_places_of_their_own():
    first, second = job(TORCHRUN), job(f"{TORCHRUN}1")
    assert first.name != second.name and first.port != second.port
    assert job(f"{TORCHRUN} XLAB_PORT=4000").port == 4000


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ("RANK=8 WORLD_SIZE=8", "RANK is 8, and must be less than WORLD_SIZE"),
        ("RANK=-1 WORLD_SIZE=8", "RANK must be a whole number, not '-1'"),
        (f"{TORCHRUN} XLAB_PORT=70000", "from 1 to 65535"),
        (f"{OPEN_MPI} OMPI_COMM_WORLD_LOCAL_SIZE=4", "Set MASTER_ADDR"),
    ],
)
def test_wrong_variables_are_named(variables, message):
    with pytest.raises(InvalidInputError, match=message):
        job(variables)
