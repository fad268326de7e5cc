"""Work that xlab hands to a library, and does not generate.

    library     the `Library` record: what one accepts, its price, a NumPy reference, and the call
    registry    every library
    cublaslt/   matrix products
    cudnn/      convolutions
    routines/   FFTs, factorizations and solves, in cuFFT, cuBLAS, cuSOLVER, cuSPARSE and LAPACK
    callbacks   Python functions
    collectives the exchanges of a partitioned program, whose calls are in `nccl`

Whatever the library, its plan is a `LibraryPlan` and its place in an executable a `LibraryThunk`.
"""
