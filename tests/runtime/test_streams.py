"""The order of launches and waits on the two streams, with stand-ins that write down what they are given."""

from types import SimpleNamespace

from xlab.hlo.sharding.collectives import Collective
from xlab.libraries.collectives import NCCL, CollectiveConfig
from xlab.record.executable import DoneThunk, KernelThunk, LibraryThunk
from xlab.runtime.streams import CollectiveStream


def collective(number, kind="all-reduce", is_async=False):
    return LibraryThunk(number, NCCL.name, CollectiveConfig(Collective(kind, 2), ()), (), (), None, is_async)


def enqueued(*thunks):
    log = []

    def stream(name):
        def record():
            return next((each for each in reversed(log) if each.startswith(f"{name}:")), "nothing")

        return SimpleNamespace(ptr=name, record=record, wait_event=lambda x: log.append(f"{name} awaits {x}"))

    card = SimpleNamespace(cuda=SimpleNamespace(Stream=lambda non_blocking: stream("side")))
    nccl = SimpleNamespace(prepare=lambda each, _: lambda _, __, on: log.append(f"{on}: {each.kind}"))
    CollectiveStream(card, nccl, SimpleNamespace(thunks=thunks)).enqueue(
        thunks, stream("main"), None, lambda kernels, on: log.extend(f"{on.ptr}: {x.kernel}" for x in kernels)
    )
    return log


def test_kernels_between_a_start_and_its_done_do_not_wait():
    first, hidden, last = (KernelThunk(number, ()) for number in (0, 2, 3))
    assert enqueued(first, collective(1, is_async=True), hidden, DoneThunk(1), last) == [
        *("main: 0", "side awaits main: 0", "side: all-reduce"),
        *("main: 2", "main awaits side: all-reduce", "main: 3"),
    ]


def test_a_plain_collective_is_awaited_at_once_and_a_device_number_waits_for_nothing():
    assert enqueued(collective(0, "partition-id"), collective(1), KernelThunk(2, ())) == [
        *("main: partition-id", "side awaits main: partition-id", "side: all-reduce"),
        *("main awaits side: all-reduce", "main: 2"),
    ]


def test_a_graph_ends_joined_and_the_next_one_does_not_wait_again():
    assert enqueued(collective(0, is_async=True))[-1] == "main awaits side: all-reduce"
    assert enqueued(DoneThunk(0)) == []
