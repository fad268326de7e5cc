"""Short messages between the ranks of a job: who is there, what each is about to run, and NCCL's id.

Rank 0 has a connection from `multiprocessing` to every other, and hands each what all have sent. The system
closes the connections of a process that dies, so that is seen at once. Every wait has a time limit.

On one machine rank 0 listens on a local socket, and takes only its own user's processes. Across nodes it
listens on its node's one address. Either way it stops once all have joined, and nothing is unpickled.
"""

from __future__ import annotations

import hashlib
import os
import socket
import struct
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate, pairwise
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

from xlab.errors import DeviceError
from xlab.runtime.ranks.job import Job

#: A message's first byte. A rank whose time is up says so, since only rank 0 knows who is missing.
_DATA, _FAILED, _TIME_IS_UP = b"D", b"F", b"T"
_ANSWER_SECONDS, _RETRY_SECONDS = 1.0, 0.05
_GREETING = struct.Struct("!16sII")  # the job's name, its size, and the rank
HOW_TO_WAIT_LONGER = "Options(nccl_termination_timeout_seconds=...) sets the limit"


class RankError(DeviceError):
    """The job cannot go on. Every rank that can still be reached raises it with the same words."""


class Rendezvous:
    def __init__(self, rank: int, size: int, links: dict[int, Connection]) -> None:
        self.rank, self.size, self._links = rank, size, links
        self._received: dict[int, bytes] = {}
        self._door: _Door | None = None
        self.time_is_up = False  # for another rank

    @staticmethod
    def among_threads(size: int, seconds: float) -> list[Rendezvous]:
        pairs = {rank: [_connection(x, seconds) for x in socket.socketpair()] for rank in range(1, size)}
        first = Rendezvous(0, size, {rank: ends[0] for rank, ends in pairs.items()})
        return [first, *(Rendezvous(rank, size, {0: ends[1]}) for rank, ends in pairs.items())]

    @staticmethod
    def in_job(job: Job, seconds: float) -> Rendezvous:
        """Rank 0 lets the others in during its first `gather`."""
        if job.rank:
            return Rendezvous(job.rank, job.size, {0: _connect(job, seconds)})
        first = Rendezvous(0, job.size, {})
        first._door = _Door(job, seconds)
        return first

    def gather(self, message: bytes, seconds: float) -> list[bytes]:
        """Every rank's message, by rank."""
        if self.rank:
            self._send(0, _DATA + message)
            if not self._receive_all(1, seconds):
                self._send(0, _TIME_IS_UP)
                if not self._receive_all(1, _ANSWER_SECONDS):
                    self._give_up([0], seconds)
            return _unpack(self._received.pop(0), self.size)
        if not self._receive_all(self.size - 1, seconds):
            self._give_up((x for x in range(1, self.size) if x not in self._received), seconds)
        messages = [message, *map(self._received.pop, range(1, self.size))]
        packed = _DATA + _pack(messages)
        for rank in self._links:
            self._send(rank, packed)
        return messages

    def check(self) -> None:
        """Raises if a rank has died or failed."""
        while self._receive(0):
            pass

    def close(self, reason: str) -> None:
        """Tell all who can be reached why the job ends."""
        for link in self._links.values():
            with suppress(OSError), link:
                os.set_blocking(link.fileno(), False)
                link.send_bytes(_FAILED + reason[:2000].encode(errors="replace"))
        if self._door:
            self._door.close()
        self._links, self._door = {}, None

    def _receive_all(self, count: int, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while len(self._received) < count and self._receive(
            0 if self.time_is_up else max(deadline - time.monotonic(), 0)
        ):
            pass
        self.time_is_up = False
        return len(self._received) == count

    def _receive(self, seconds: float) -> bool:
        """Whether anything came."""
        ranks = {link: rank for rank, link in self._links.items()}
        ready: list[Any] = wait([*ranks, *(self._door.waiting if self._door else ())], seconds)
        for each in ready:
            if each in ranks:
                self._read(ranks[each])
            elif self._door:
                self._door.admit(each, self._links)
        if self._door and len(self._links) == self.size - 1:
            self._door.close()
            self._door = None
        return bool(ready)

    def _read(self, rank: int) -> None:
        try:
            message = self._links[rank].recv_bytes()
        except (EOFError, OSError):
            raise _gone(rank) from None
        if message[:1] == _FAILED:
            raise RankError(message[1:].decode(errors="replace"))
        if message[:1] == _DATA:
            self._received[rank] = message[1:]
        elif rank in self._received:  # Otherwise it crossed with the answer.
            self.time_is_up = True

    def _send(self, rank: int, message: bytes) -> None:
        try:
            self._links[rank].send_bytes(message)
        except OSError:
            while self._links[rank].poll():  # It may have said why it left.
                self._read(rank)
            raise _gone(rank) from None

    def _give_up(self, missing: Iterable[int], seconds: float) -> NoReturn:
        raise RankError(
            f"{name_ranks(missing)} of {self.size} did not come within {seconds:g} s. Every rank must run "
            f"the same partitioned programs, in the same order. {HOW_TO_WAIT_LONGER}."
        )


def name_ranks(ranks: Iterable[int], most: int = 8) -> str:
    names = list(map(str, ranks))
    *others, last = names if len(names) <= most else [*names[:most], f"{len(names) - most} more"]
    return f"ranks {', '.join(others)} and {last}" if others else f"rank {last}"


def _gone(rank: int) -> RankError:
    return RankError(f"rank {rank} is gone: its process has ended, or cannot be reached. See its own output.")


class _Door:
    """Where rank 0 listens. Whatever connects and does not greet it as a rank of its job is dropped."""

    def __init__(self, job: Job, seconds: float) -> None:
        self._job, self._seconds = job, seconds
        try:
            family, address = _address(job)
            self._server = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        except OSError as error:
            raise RankError(
                f"rank 0 cannot listen {_describe(job)}: {error.strerror}. MASTER_ADDR must name rank 0's "
                "own node, and XLAB_PORT tells apart jobs that would meet at the same place."
            ) from None
        self.waiting: list[Any] = [self._server]

    def admit(self, ready: Any, links: dict[int, Connection]) -> None:
        if ready is self._server:
            with suppress(OSError):
                self.waiting.append(_connection(_of_this_user(self._server.accept()[0]), self._seconds))
            return
        self.waiting.remove(ready)
        try:
            name, size, rank = _GREETING.unpack(ready.recv_bytes(_GREETING.size))
        except (EOFError, OSError, struct.error):
            name = None
        if name != _digest(self._job):
            return ready.close()
        is_taken = rank in links or rank == 0
        links[-1 if is_taken else rank] = ready
        if size != self._job.size:
            raise RankError(
                f"rank {rank} counts {size} ranks in the job, and rank 0 counts {self._job.size}."
            )
        if is_taken:
            raise RankError(f"two processes are both rank {rank}.")

    def close(self) -> None:
        for each in self.waiting:
            each.close()


def _connect(job: Job, seconds: float) -> Connection:
    deadline = time.monotonic() + seconds
    while True:
        try:
            family, address = _address(job)
            with socket.socket(family) as attempt:
                attempt.settimeout(max(deadline - time.monotonic(), _RETRY_SECONDS))
                attempt.connect(address)
                link = _connection(_of_this_user(attempt), seconds)
            link.send_bytes(_GREETING.pack(_digest(job), job.size, job.rank))
            return link
        except OSError as error:
            if time.monotonic() > deadline:
                raise RankError(
                    f"rank 0 of {job.size} did not come within {seconds:g} s: rank {job.rank} looked for it "
                    f"{_describe(job)} ({error.strerror or error}). {HOW_TO_WAIT_LONGER}."
                ) from None
            time.sleep(_RETRY_SECONDS)


def _address(job: Job) -> tuple[socket.AddressFamily, Any]:
    if job.host is None and sys.platform == "linux":  # A name that starts with a zero leaves no file behind.
        return socket.AF_UNIX, f"\0xlab-{os.getuid()}-{_digest(job).hex()}"
    found = socket.getaddrinfo(job.host or "127.0.0.1", job.port, type=socket.SOCK_STREAM)
    family, *_, address = min(found, key=lambda each: each[0])  # IPv4 first, so that all nodes agree
    return family, address


def _describe(job: Job) -> str:
    return f"at {job.host}, port {job.port}" if job.host else "on this machine"


def _digest(job: Job) -> bytes:
    return hashlib.sha256(job.name.encode()).digest()[:16]


def _of_this_user(peer: socket.socket) -> socket.socket:
    if peer.family not in (socket.AF_INET, socket.AF_INET6):
        _, user, _ = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if user != os.getuid():
            peer.close()
            raise PermissionError("another user's process is there")
    return peer


def _connection(peer: socket.socket, seconds: float) -> Connection:
    """Half a message cannot hold its reader or its writer past the limit either."""
    peer.setblocking(True)
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        peer.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", int(seconds) + 1, 0))
    if peer.family in (socket.AF_INET, socket.AF_INET6):
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(peer.detach())


def _pack(messages: list[bytes]) -> bytes:
    return struct.pack(f"!{len(messages)}Q", *map(len, messages)) + b"".join(messages)


def _unpack(packed: bytes, count: int) -> list[bytes]:
    edges = accumulate(struct.unpack_from(f"!{count}Q", packed), initial=8 * count)
    return [packed[start:end] for start, end in pairwise(edges)]
