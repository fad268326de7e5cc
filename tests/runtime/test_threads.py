"""Threads that compile and run at once each get their own results, on the simulator and on a GPU."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xlab
from xlab.runtime.card import Card


def branching(x):
    """The host picks the branch, so a run leaves a value in scratch while another thread could start."""
    y = jnp.cumsum(x, 1)
    return lax.cond(y[0, 0] > 0, lambda: y.T * 2, lambda: y.T + 1)


def all_at_once(*jobs):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(jobs)) as pool:
            return [each.result() for each in [pool.submit(job) for job in jobs]]
    finally:
        sys.setswitchinterval(interval)


def wrong_results(program, x, runs, on):
    return sum(not np.array_equal(program.run(x, on=on), x.cumsum(1).T * 2) for _ in range(runs))


@pytest.mark.parametrize("is_shared", [True, False], ids=["one compilation", "one each"])
@pytest.mark.parametrize("on", ["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_each_thread_gets_its_own_results(on, is_shared):
    side, runs = (256, 100) if on == "gpu" else (24, 10)
    inputs = [np.full((side, side), n, "float32") for n in (1, 2, 3)]
    module = xlab.trace(branching, inputs[0])
    shared = xlab.compile(module) if is_shared else None
    jobs = (lambda x=x: wrong_results(shared or xlab.compile(module), x, runs, on) for x in inputs)
    assert all_at_once(*jobs) == [0, 0, 0]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["null", "ptds", "own"])
def test_runs_that_are_only_queued_do_not_overlap(kind):
    import cupy

    def job(n):
        x = np.full((1024, 1024), n, "float32")
        program = xlab.explore(lambda x: jnp.cumsum(x @ x, 1).T, x, options=xlab.Options(strict_math=True))
        with cupy.cuda.Stream(non_blocking=True) if kind == "own" else getattr(cupy.cuda.Stream, kind):
            on_card = cupy.asarray(x)
            results = [program.run(on_card) for _ in range(30)]
            return sum(not np.array_equal(each.get(), np.cumsum(x @ x, 1).T) for each in results)

    assert all_at_once(lambda: job(1), lambda: job(2)) == [0, 0]


@pytest.mark.gpu
def test_profiling_and_tuning_do_not_disturb_a_run():
    x = np.ones((256, 256), "float32")
    program, done = xlab.explore(branching, x), threading.Event()

    def measure():
        try:
            assert program.profile().program_us > 0
            tuned = xlab.explore(lambda x: x.sum(1), x, options=xlab.Options(autotune_level=4))
            return [row["problem"] for row in tuned.rows("autotuning") if row["problem"]]
        finally:
            done.set()

    def run():
        return sum(wrong_results(program, x, 5, "gpu") for _ in iter(done.is_set, True))

    assert all_at_once(measure, run) == [[], 0]


@pytest.fixture
def card():
    with mock.patch.dict(sys.modules, cupy=mock.MagicMock()):
        return Card(0)


def test_a_thread_waits_for_its_turn_on_the_card(card):
    entered = threading.Event()

    def enter():
        with card.exclusively(0):
            entered.set()

    other = threading.Thread(target=enter)
    with card.exclusively(0), card.exclusively(0):
        other.start()
        assert not entered.wait(0.05)
    other.join()
    assert entered.is_set()


def test_the_card_is_drained_when_the_stream_changes(card):
    def drains(stream, elsewhere=False):
        card.cuda.get_current_stream.return_value = stream
        card.cuda.runtime.deviceSynchronize.reset_mock()
        all_at_once(card.stream) if elsewhere else card.stream()
        return card.cuda.runtime.deviceSynchronize.called

    shared, per_thread = SimpleNamespace(ptr=0), SimpleNamespace(ptr=2)
    drains(shared)
    assert [drains(shared), drains(shared, elsewhere=True), drains(per_thread)] == [False, False, True]
    assert [drains(per_thread), drains(per_thread, elsewhere=True)] == [False, True]
