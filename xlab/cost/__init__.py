"""What work would cost on a GPU, and the words that the emitters' planners share. Nothing here writes code.

A *region* is a set of instructions that might be one kernel. A *plan* says how threads would cover it, and
what that would cost. Its *heroes*, as XLA calls them, are the instructions that decide the arrangement of
threads, as a reduce does; every other instruction is computed wherever a hero or an output asks for it.

To read it in order:

    hardware, targets     what all GPUs share, and what differs between cards
    architectures         what a multiprocessor of each generation does in a clock
    graph, accesses       a region, and the indices at which it needs each instruction
    operations, work      what those accesses cost, in issue slots and bytes
    spacing               indices that are computed from iotas, as formulas
    model                 from that work and a launch to microseconds
    support, refusals     what no kernel can compute, and how a planner says so
    floor                 the least that an op with no kernel could take
    topology              the links between cards, and what a collective costs on them
"""
