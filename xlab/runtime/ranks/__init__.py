"""Running each partition of a program on a device of its own.

A *rank* runs one partition. It is a process that a launcher started, or a thread for one of this process's
GPUs. Every rank is given the whole arguments, and takes its own pieces.

    job           what torchrun, mpirun or Slurm says about this process
    rendezvous    short messages between ranks, each within a time limit
    rank          keeping in step with the others, and giving up together
    on_gpu        a rank whose collectives are NCCL's
    simulated     a rank with no GPU
    team          the ranks of this process
"""
