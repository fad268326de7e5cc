"""Running a compiled program: on a GPU through CuPy, or on the simulator.

To read it in order:

    thunks, executor, runner    a program as a list of launches, loops and branches, and what runs that list
    host, simulator             with no GPU: a whole program, and one kernel of it
    gpu, card, cublas           with one
    stopwatch, profiler         timing on it; `trials` does that for the autotuner, `calibration` for a target
    bisection                   finding the step or the kernel that gave a wrong number
"""
