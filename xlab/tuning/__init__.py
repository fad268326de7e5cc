"""Measuring on a card: the autotuner, and the calibration of the performance model.

autotuner       for each distinct kernel, a stored result or a search; the `autotuning` pass applies them
search_space    the plans that a kernel's emitter offers
trials          timing those, and checking their outputs
cache           results that outlive a compilation
calibration     microbenchmarks that measure a target's rates
*constants      scripts that fit the model's other constants, to the microbenchmarks in the *probes files
"""
