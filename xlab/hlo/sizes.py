"""Arithmetic on sizes: how many pieces cover a length, and how long they are together."""

import math


def ceil_div(count: int, size: int) -> int:
    """How many pieces of `size` it takes to hold `count`."""
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def power_of_two(at_least: float) -> int:
    return 1 << max(math.ceil(at_least) - 1, 0).bit_length()
