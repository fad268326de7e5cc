"""Run programs through xlab and through XLA on one GPU, compare their outputs, and time both with one timer.

    python -m benchmarks.against_xla [NAME | FAMILY | FILE ...] [--peers] [--workers N] [--json FILE]
    python -m benchmarks.against_xla --markdown FILE

"µs" is the time in which any kernel runs, by CUPTI, the median of three calls. Its kernel records leave out
device-to-device copies on both sides, so read "wall", the time per call over 20 queued calls, beside it.
"floor" is the time to move the inputs and outputs once. xlab's compile time is from HLO to first result.
"""

import json
import os
import sys
import time
from pathlib import Path

from benchmarks import jobs, rounds, tables
from benchmarks.arguments import Parser, positive
from benchmarks.programs import FAMILIES, PROGRAMS
from xlab.runtime.card import why_no_gpu

_ENVIRONMENT = {
    # By default JAX reserves three quarters of the card, which CuPy then cannot have.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TQDM_DISABLE": "1",
    # Compile times are with cold caches: xlab's, and the driver's of assembled PTX.
    "XLAB_CACHE_DIR": "",
    "CUDA_CACHE_DISABLE": "1",
}


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.markdown:
        print(*tables.markdown(json.loads(options.markdown.read_text())), sep="\n")
        return 0
    names = [name for each in options.programs or FAMILIES for name in _expand(each)]
    if unknown := [each for each in names if each not in PROGRAMS and not Path(each).is_file()]:
        parser.error(f"{unknown[0]} is no file and no program. The programs are {', '.join(PROGRAMS)}.")
    if options.peers and options.small:
        parser.error("the PyTorch peers have no small sizes")
    if problem := why_no_gpu():
        parser.error(f"this benchmark needs a GPU: {problem}")

    os.environ.update(_ENVIRONMENT)
    if options.workers > 1:  # No compile time is shown, so the driver may keep what libraries assemble.
        del os.environ["CUDA_CACHE_DISABLE"]
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "8")
    planned = jobs.plan(names, options.peers, options.timeout)
    results = {
        name: {"name": name, "family": jobs.family(name), "workers": options.workers} for name in names
    }
    for job in planned:
        _record(results[job.name], job, {"failure": "not run"})
    waiting, started = {(job.name, job.is_peer) for job in planned}, time.monotonic()
    print(*tables.heading(options.workers), sep="\n", flush=True)
    for job, outcome in rounds.run(planned, options.workers, options.small, options.json is not None):
        _record(results[job.name], job, outcome)
        results[job.name]["peers_done_s" if job.is_peer else "done_s"] = round(time.monotonic() - started, 1)
        waiting.discard((job.name, job.is_peer))
        if (job.name, not job.is_peer) not in waiting:
            print(tables.row(results[job.name]), flush=True)
        if options.json:  # A run that is cut off leaves a whole file.
            partial = options.json.with_name(options.json.name + ".part")
            partial.write_text(json.dumps(list(results.values()), default=str))
            partial.replace(options.json)
    print(*tables.summary(list(results.values())), sep="\n")
    return any(tables.best_peer(each) is None for each in results.values())


def _parser() -> Parser:
    parser = Parser(__doc__)
    add = parser.add_argument
    add("programs", nargs="*", help=f"names, families ({', '.join(FAMILIES)}) or HLO files")
    add("--peers", action="store_true", help="time PyTorch too, for the programs in peers.py")
    add("--workers", type=positive, default=1, help="how many jobs compile at once, on a card of 80 GB")
    add("--json", type=Path, help="write every figure here, with xlab's profile of each kernel")
    add("--markdown", type=Path, metavar="JSON", help="run nothing, and print an earlier run as tables")
    add("--small", action="store_true", help="use the small sizes, as a quick check")
    add("--timeout", type=float, default=150, help="seconds for a file or a slow program; others get half")
    return parser


def _expand(word: str) -> list[str]:
    return [name for name, program in PROGRAMS.items() if program.family == word] or [word]


def _record(result: rounds.Result, job: rounds.Job, outcome: rounds.Result) -> None:
    if not job.is_peer:
        result.pop("failure", None)
    elif "failure" in outcome:
        outcome = {"peers": {"PyTorch": outcome}}
    result.update(outcome)


if __name__ == "__main__":
    sys.exit(main())
