"""Arithmetic on sizes: how many pieces cover a length, and how long they are together."""


def ceil_div(count: int, size: int) -> int:
    """How many pieces of `size` it takes to hold `count`."""
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple
