"""Convolutions and their gradients through cuDNN, which is optional.

graph       the config of a call, and the same call in NumPy
forms       which of cuDNN's three operations an HLO convolution is
epilogue    which work after it joins the same graph
plan        which convolutions it takes
prices      what they are predicted to need
call        the call itself
"""

from xlab.hlo.tuning import Tuning
from xlab.libraries.cudnn.call import PreparedGraph
from xlab.libraries.cudnn.graph import ConvolutionGraph, convolve
from xlab.libraries.cudnn.plan import NAME, accepts, plan_convolution
from xlab.libraries.library import Library

#: How many of the library's suggestions the autotuner times.
ALGORITHMS = 4

CUDNN = Library(
    name=NAME,
    config=ConvolutionGraph,
    install="xlab's `cudnn-cuda13` or `cudnn-cuda12` extra. Or compile it with Options(use_cudnn=False)",
    accepts=accepts,
    plan=plan_convolution,
    reference=convolve,
    prepare=PreparedGraph,
    tunings=[Tuning(algorithm=number) for number in range(ALGORITHMS)],
)
