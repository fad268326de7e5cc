"""Hiding collectives behind kernels: the order of collectives, their two halves, and the scheduler."""
