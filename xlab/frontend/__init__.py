"""Programs from outside: JAX functions, files of HLO or StableHLO, and the dumps that XLA leaves."""
