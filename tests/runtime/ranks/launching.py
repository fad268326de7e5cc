"""Starting the processes of a job on this machine, with the variables that torchrun would set."""

import os
import subprocess
import sys
import uuid
from pathlib import Path


def variables(rank, size, name):
    given = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
    # NCCL refuses two ranks on one card, unless it takes them for two hosts. They then talk over loopback.
    nccl = {"NCCL_HOSTID": f"host{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": 1}
    return {key: str(value) for key, value in (given | nccl | {"TORCHELASTIC_RUN_ID": name}).items()}


def launch(size, *arguments, seconds=100):
    """Each rank's exit status and output. All must end by themselves, within the time."""
    name, root = uuid.uuid4().hex, Path(__file__).parents[3]
    ranks = [
        subprocess.Popen(
            [sys.executable, *arguments],
            env=os.environ | variables(rank, size, name),
            cwd=root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(size)
    ]
    try:
        outputs = [each.communicate(timeout=seconds)[0] for each in ranks]
        return [each.returncode for each in ranks], outputs
    finally:
        for each in ranks:
            each.kill()
