"""The second stream, on which collectives run beside the kernels.

A start makes that stream wait for all that the main one has been given, and its done makes the main one wait
for the collective. Both waits are events, so under capture they become a fork and a join of the graph. All
collectives share the stream, and so run in the order of their starts, which is the same on every device.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from xlab.hlo.sharding.collectives import PARTITION_ID
from xlab.libraries.collectives import CollectiveConfig
from xlab.libraries.library import Call
from xlab.libraries.nccl import Communicator
from xlab.libraries.registry import library_named
from xlab.record.buffers import Slice
from xlab.record.executable import DoneThunk, Executable, LaunchThunk, LibraryThunk, launch_thunks
from xlab.runtime.card import Card, Stream
from xlab.runtime.executor import is_collective


class CollectiveStream:
    def __init__(self, card: Card, communicator: Communicator, executable: Executable) -> None:
        self._stream = card.cuda.Stream(non_blocking=True)
        self._calls: dict[int, Call] = {
            each.kernel: library_named(each.name).prepare(each.config, communicator)
            for each in launch_thunks(executable.thunks)
            if isinstance(each, LibraryThunk) and is_collective(each)
        }

    def enqueue(
        self,
        thunks: Sequence[LaunchThunk],
        main: Stream,
        address: Callable[[Slice], int],
        enqueue_kernels: Callable[[Sequence[LaunchThunk], Stream], None],
    ) -> None:
        """A graph must end with its streams joined, so the last thunk awaits whatever is not done."""
        under_way: dict[int, Any] = {}
        for are_collectives, group in groupby(thunks, is_collective):
            if not are_collectives:
                enqueue_kernels(list(group), main)
                continue
            for thunk in group:
                if isinstance(thunk, LibraryThunk) and (event := self._start(thunk, main, address)):
                    under_way[thunk.kernel] = event
                is_done = isinstance(thunk, DoneThunk) or (
                    isinstance(thunk, LibraryThunk) and not thunk.is_async
                )
                if is_done and thunk.kernel in under_way:
                    main.wait_event(under_way.pop(thunk.kernel))
        for event in under_way.values():
            main.wait_event(event)

    def _start(self, thunk: LibraryThunk, main: Stream, address: Callable[[Slice], int]) -> Any:
        """The event that follows the collective. A device's number needs no other device, and has none."""
        assert isinstance(thunk.config, CollectiveConfig)
        call, arrays = self._calls[thunk.kernel], list(map(address, thunk.arrays))
        if thunk.config.collective.kind == PARTITION_ID:
            return call(arrays, 0, main.ptr)
        self._stream.wait_event(main.record())
        call(arrays, address(thunk.workspace) if thunk.workspace else 0, self._stream.ptr)
        return self._stream.record()
