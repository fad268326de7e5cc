"""Running a compiled program: on a GPU through CuPy, or on the simulator.

To read it in order:

    thunks, executor, runner    a program as a list of launches, loops and branches, and what runs that list
    cpu, simulator              with no GPU: a whole program, and one kernel of it
    gpu, card, calls            with one: a whole program, the card, and the calls of libraries
    partitions, ranks/, streams a partitioned program: in turn on one device, or each part on its own
    stopwatch, profiler         timing on it
    bisection                   finding the step or the kernel that gave a wrong number
"""
