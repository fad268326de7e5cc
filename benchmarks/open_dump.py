"""How long one of XLA's dumps takes to open, and how much memory. Needs no GPU.

    python -m benchmarks.open_dump [FOLDER_OR_ARCHIVE]

By default it is XLA:GPU's dump of gpt_grad (54 MB, from a compile that was killed after fusion), as a folder
and as an archive. Each is measured in a fresh process. Times and memory are running totals.
"""

import tarfile
import tempfile
from pathlib import Path

import xlab
from benchmarks.arguments import Parser
from benchmarks.process import in_fresh_process, running_totals

ARCHIVE = Path(__file__).with_name("gpt_grad_dump.tar.xz")


def measure(path: Path) -> None:
    reached = running_totals()
    history = xlab.load_history(path)
    reached(f"open, with {len(history.steps)} steps")
    reached(f"replay {len(history.decisions):,} decisions")
    history.view(static=True)._repr_mimebundle_()
    reached("draw the explorer's first view")
    reached(f"ask why of {len(history.rows('edges')):,} edges")
    reached(f"parse and match all {sum(bool(each.fates) for each in history.steps)} steps that changed")


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("dump", nargs="?", type=Path)
    given = parser.parse_args().dump
    with tempfile.TemporaryDirectory() as folder:
        if given is None:
            with tarfile.open(ARCHIVE) as tar:
                tar.extractall(folder, filter="data")
        dumps = {str(given): given} if given else {"folder": folder, "archive": ARCHIVE}
        for label, path in dumps.items():
            print(label, flush=True)
            in_fresh_process(measure, Path(path))


if __name__ == "__main__":
    main()
