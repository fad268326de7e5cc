"""How long one of XLA's dumps takes to open, and how much memory. Needs no GPU.

    python -m benchmarks.open_dump [FOLDER_OR_ARCHIVE]

By default it is XLA:GPU's dump of gpt_grad (54 MB, from a compile that was killed after fusion), as a folder
and as an archive. Each is measured in a fresh process. Times and memory are running totals.
"""

import argparse
import multiprocessing
import tarfile
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import xlab
from benchmarks.compile_time import peak_megabytes

ARCHIVE = Path(__file__).with_name("gpt_grad_dump.tar.xz")


def measure(path: Path) -> list[str]:
    started, started_cpu, lines = time.perf_counter(), time.process_time(), []

    def reached(what: str) -> None:
        wall, cpu = time.perf_counter() - started, time.process_time() - started_cpu
        lines.append(f"  {what:<44}{wall:6.1f} s{cpu:6.1f} s of CPU{peak_megabytes():6.0f} MB")

    history = xlab.load_history(path)
    reached(f"open, with {len(history.steps)} steps")
    reached(f"replay {len(history.decisions):,} decisions")
    history.view(static=True)._repr_mimebundle_()
    reached("draw the explorer's first view")
    reached(f"ask why of {len(history.rows('edges')):,} edges")
    reached(f"parse and match all {sum(bool(each.fates) for each in history.steps)} steps that changed")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dump", nargs="?", type=Path)
    given = parser.parse_args().dump
    with tempfile.TemporaryDirectory() as folder:
        if given is None:
            with tarfile.open(ARCHIVE) as tar:
                tar.extractall(folder, filter="data")
        dumps = {str(given): given} if given else {"folder": folder, "archive": ARCHIVE}
        for label, path in dumps.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(label, *pool.submit(measure, Path(path)).result(), sep="\n")


if __name__ == "__main__":
    main()
