"""Ranks as threads, which meet as processes would: each failure reaches every rank, in words."""

import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from xlab.runtime.ranks.job import Job
from xlab.runtime.ranks.rendezvous import RankError, Rendezvous


@pytest.fixture(params=[None, "127.0.0.1"], ids=["one machine", "several nodes"])
def job(request):
    with socket.create_server(("127.0.0.1", 0)) as free:
        return Job(uuid.uuid4().hex, 0, 3, 0, request.param, free.getsockname()[1], "WORLD_SIZE")


def meet(job, ranks, seconds=lambda rank: 30, then=lambda each: each.gather(b"", 30)):
    """For each rank, what its second step gave, or the words of its error."""

    def one(rank):
        each = None
        try:
            each = Rendezvous.in_job(replace(job, rank=rank), seconds(rank))
            assert each.gather(bytes(rank), seconds(rank)) == [bytes(n) for n in range(job.size)]
            return then(each)
        except RankError as error:
            if each:
                each.close(str(error))
            return str(error)

    with ThreadPoolExecutor(len(ranks)) as pool:
        return list(pool.map(one, ranks))


def test_all_get_all_messages_and_rank_0_then_stops_listening(job):
    assert meet(job, [2, 1, 0], then=lambda x: (x.gather(b"ab" * 10**6, 30), x)[0][1]) == [b"ab" * 10**6] * 3
    assert "rank 0 of 3 did not come within 0.1 s" in meet(job, [1], lambda rank: 0.1)[0]


@pytest.mark.parametrize("impatient", [0, 2])
def test_a_missing_rank_is_named_whoever_tires_first(job, impatient):
    for said in meet(job, [0, 2], lambda rank: 0.3 if rank == impatient else 30):
        assert said.startswith("rank 1 of 3 did not come")


@pytest.mark.parametrize("dying", [0, 1])
def test_a_rank_that_dies_is_named_at_once(job, dying):
    def then(each):
        if each.rank != dying:
            return each.gather(b"", 600)
        for link in each._links.values():
            link.close()
        return f"rank {dying} is gone"

    assert all(said.startswith(f"rank {dying} is gone") for said in meet(job, range(3), then=then))


def test_two_processes_cannot_be_one_rank(job):
    assert meet(job, [0, 1, 1]) == ["two processes are both rank 1."] * 3


@pytest.mark.parametrize("job", ["127.0.0.1"], indirect=True)
def test_what_is_no_rank_of_the_job_is_dropped(job):
    first = Rendezvous.in_job(job := replace(job, size=2), 30)
    with (
        socket.create_connection((job.host, job.port)),
        socket.create_connection((job.host, job.port)) as other,
    ):
        other.sendall(b"GET / HTTP/1.1\r\n\r\n")
        stranger = Rendezvous.in_job(replace(job, rank=1, name="another job"), 30)
        second = Rendezvous.in_job(replace(job, rank=1), 30)
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(second.gather, b"1", 30)
            assert first.gather(b"0", 30) == answer.result() == [b"0", b"1"]
    with pytest.raises(RankError, match="rank 0 is gone"):
        stranger.gather(b"", 30)


def test_a_place_that_is_taken(job):
    first = Rendezvous.in_job(job, 30)
    with pytest.raises(RankError, match=r"rank 0 cannot listen.*XLAB_PORT"):
        Rendezvous.in_job(job, 30)
    first.close("")
