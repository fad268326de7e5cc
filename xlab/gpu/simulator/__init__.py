"""The thread interface on the simulator: the same kernel, run on the CPU with every access checked.

Its files:

    thread, matrix, hopper          the interface, as code for the host in which each thread is a coroutine
    jit                             compiles that code
    scheduler                       runs an ordinary kernel, warp by warp from barrier to barrier
    clusters, block                 run a kernel for Hopper, whose warps wait for different things
    barriers, copy_engine, wgmma    what its threads stop to ask for, in NumPy
    races                           vector clocks, which find its missing waits
"""
