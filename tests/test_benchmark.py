"""The benchmark's rounds and tables, with real workers whose measuring is made up."""

import json
import os
import sys
from pathlib import Path

import jax
import pytest

from benchmarks import against_xla, jobs, rounds
from benchmarks.programs import FAMILIES, PROGRAMS
from benchmarks.timeline import Span, without_overlap

WORKER = """
import os, sys, time
from benchmarks import worker

def made_up(name, *options):
    def log(event):
        with open(sys.argv[1], "a") as file:
            print(event, name, file=file)

    def measure(take_turn):
        if name == "rope":
            os._exit(1)
        if name == "histogram" and not options:
            raise ValueError("no such kernel")
        if name == "adam" and "full adam" not in open(sys.argv[1]).read():
            log("full")
            raise MemoryError("Out of memory")
        log("prepared")
        take_turn(large=name == "top_50")
        log("begin")
        time.sleep(0.01)
        take_turn()
        log("end")
        if not options:
            return {"torch": "2", "peers": {"eager": {"us": 5}, "cudnn": {"failure": "refused"}}}
        side = dict(kernels=1, wall_us=1, compile_s=1, scratch_bytes=0, copies=0, predicted_us=1)
        rest = dict(card="a card", jax="0", floor_us=1, error=0, mismatch=None)
        return rest | {"xlab": side | {"us": 10}, "xla": side | {"us": 20}}

    return measure

worker._peers = worker._xlab_and_xla = made_up
worker.serve(worker.Connection(int(sys.argv[2])))
"""


def test_jobs_are_timed_alone_and_what_fails_is_unknown(tmp_path, monkeypatch, capsys):
    log, results = tmp_path / "log", tmp_path / "results.json"
    log.touch()
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.chdir(Path(__file__).parents[1])
    monkeypatch.setattr(rounds, "WORKER", (sys.executable, "-c", WORKER, str(log)))
    monkeypatch.setattr(against_xla, "why_no_gpu", lambda: None)
    names = ["adam", "rope", "top_50", "histogram"]
    monkeypatch.setattr(sys, "argv", ["", *names, "--peers", "--workers=3", f"--json={results}"])
    assert against_xla.main() == 1
    events = log.read_text().splitlines()
    turns = [events[n : n + 2] for n, each in enumerate(events) if each.startswith("begin")]
    assert len(turns) == 4 and all(end == begin.replace("begin", "end") for begin, end in turns)
    assert [each["name"] for each in json.loads(results.read_text()) if "failure" in each] == ["rope"]

    capsys.readouterr()
    monkeypatch.setattr(sys, "argv", ["", f"--markdown={results}"])
    assert against_xla.main() == 0
    text = capsys.readouterr().out
    assert "| library | 0.50 (1 of 2 known) | 0.50 (top_50) | 1 of 1 | 2.00 |" in text
    assert "| top_50 | 10.0 | 20.0 | eager | 5.0 | 2.00 | 0.50 |" in text
    assert "histogram by PyTorch is unknown: ValueError: no such kernel" in text
    assert "top_50 by cudnn is unknown: refused" in text
    assert "Compile" not in text


def test_rounds_fit_the_card_and_the_models_start_first():
    pending = jobs.plan(list(PROGRAMS), True, 150)
    first = chosen = rounds.take_round(pending, 16)
    while chosen:
        assert len(chosen) <= 16 and sum(each.gigabytes for each in chosen) <= rounds.ROUND_GIGABYTES
        chosen = rounds.take_round(pending, 16)
    assert not pending and sum(each.name in jobs.MODELS for each in first) == 8


def test_the_planned_peers_are_those_that_exist():
    source = Path(jobs.__file__).with_name("peers.py").read_text()
    assert {each.partition("(")[0] for each in source.split("@case\ndef ")[1:]} == set(jobs.WITH_PEERS)


@pytest.mark.parametrize("family", FAMILIES)
def test_programs_trace_at_their_small_sizes(family):
    with jax.enable_x64(False):
        for program in (each for each in PROGRAMS.values() if each.family == family):
            specs = [each.spec for each in program.args(*program.small)]
            assert jax.tree.leaves(jax.eval_shape(program.fn, *specs))


def test_launches_that_overlap_are_counted_once():
    spans = [Span(9000, 10_000, "after a gap"), Span(0, 4000, "first"), Span(3000, 6000, "early")]
    times = without_overlap([*spans, Span(4000, 5000, "inside")])
    assert times == [("first", 4), ("early", 2), ("inside", 0), ("after a gap", 1)]
