"""Launch choices that override the planner's own. An instruction carries them in its marks."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

#: Where a value waits between two phases of a row kernel.
Storage = Literal["registers", "shared memory", "read again"]
#: Launch choices by name, such as (("threads", 256),).
Choices = tuple[tuple[str, int | str], ...]
#: What multiplies a tile: four warps' tensor cores together, one warp's, or ordinary arithmetic.
Unit = Literal["wgmma", "mma", "fma"]


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """Each is a wish: a planner takes it where its emitter has such a choice and the value is legal.

    `threads` share one block or one row, `steps` is how many vectors a thread has in flight, and `parts` is
    how many blocks share one reduction. Every field is an int or a str, since tunings are stored as JSON.
    A matrix product has a `unit`, a `tile` such as "128x128x64" and `stages`, or a library `algorithm`.
    On Hopper it also has who `loads` its operands, the blocks in a `cluster`, the blocks `resident` on a
    multiprocessor, the axis that is the accumulator's `rows`, and the way that its `epilogue` stores. If
    `overlap` is 1, a chain's steps overlap, and a product's tiles do, in ping-pong.
    """

    threads: int | None = None
    steps: int | None = None
    parts: int | None = None
    storage: Storage | None = None
    unit: Unit | None = None
    tile: str | None = None
    stages: int | None = None
    loads: Literal["engine", "threads"] | None = None
    cluster: int | None = None
    resident: int | None = None
    rows: Literal["m", "n"] | None = None
    epilogue: Literal["registers", "shared", "engine"] | None = None
    overlap: int | None = None
    algorithm: int | None = None

    @cached_property
    def choices(self) -> Choices:
        """The fields that are set."""
        values = ((each.name, getattr(self, each.name)) for each in fields(self))
        return tuple((name, value) for name, value in values if value is not None)


NO_TUNING = Tuning()


def tuning_from(choices: Mapping[str, object]) -> Tuning | None:
    """Choices from outside as a tuning, or None if one is unknown or of the wrong kind."""
    given: dict[str, Any] = dict(choices)
    kinds = {each.name: int if each.type == int | None else str for each in fields(Tuning)}
    return Tuning(**given) if all(type(value) is kinds.get(name) for name, value in given.items()) else None
