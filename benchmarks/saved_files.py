"""The size of a saved GPT training step, and the time to save and to open it. Needs no GPU.

    python -m benchmarks.saved_files [--layers 12]

Kernel code is generated beforehand, and is not counted. Times are the processor's.
"""

import tempfile
import time
from pathlib import Path

import xlab
from benchmarks.arguments import Parser, positive
from benchmarks.compile_time import training_step


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("--layers", type=positive, default=12)
    module = xlab.parse(training_step(parser.parse_args().layers))
    compiled = xlab.compile(module, xlab.Options(target="h100"))
    compiled.ir("ptx")
    text = sum(len(str(each.after)) for each in compiled.steps if each.changed)
    with tempfile.TemporaryDirectory() as folder:
        path, started = Path(folder) / "gpt_grad.xlab", time.process_time()
        compiled.save(path)
        saved = time.process_time()
        print(xlab.load_history(path))
        print(f"saved in {saved - started:.1f} s, opened in {time.process_time() - saved:.1f} s")
        print(
            f"the file has {path.stat().st_size / 1e6:.2f} MB; its snapshots as text have {text / 1e6:.1f} MB"
        )


if __name__ == "__main__":
    main()
