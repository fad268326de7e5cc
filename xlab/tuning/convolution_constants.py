"""Fit the constants of cuDNN's price, and print them as `libraries/cudnn/prices.py` has them.

    python -m xlab.tuning.convolution_constants [TIMES.json]

Each microbenchmark in `convolution_probes.py` is timed with the engine that the library ranks first, which
takes a minute. The times are kept in the file, if one is named. If it exists they are read from it, as an
H100's, and no GPU is needed.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from xlab.cost.targets import DEFAULT_TARGET, Target
from xlab.hlo.shapes import Shape
from xlab.libraries.cudnn import CUDNN
from xlab.libraries.cudnn.graph import ConvolutionGraph
from xlab.libraries.cudnn.prices import FITTED, Fitted, predict_us
from xlab.runtime.calls import prepared
from xlab.runtime.card import Card, attached_card
from xlab.runtime.made_up import made_up_on_card
from xlab.runtime.stopwatch import Stopwatch
from xlab.tuning.convolution_probes import convolutions


def time_call(graph: ConvolutionGraph, card: Card, stopwatch: Stopwatch) -> float:
    *operands, result = (Shape(graph.element_type, sizes) for sizes in graph.sizes)
    sides = [Shape(x.element_type, graph.sizes_read_by(x)) for x in graph.epilogue if x.element_type]
    arrays, workspace = (
        made_up_on_card(card, [*operands, *sides, result]),
        card.cuda.alloc(graph.workspace_bytes),
    )
    call, addresses = prepared(card, CUDNN.name, graph), [each.data.ptr for each in arrays]
    return float(np.median(stopwatch.time(lambda stream: call(addresses, workspace.ptr, stream.ptr))))


def fit(times: Sequence[float], target: Target) -> tuple[Fitted, np.ndarray]:
    """The constants, and the logarithm of each prediction over its time."""
    timed = list(zip(convolutions(), times, strict=True))

    def errors(logarithms: np.ndarray) -> np.ndarray:
        return np.log([predict_us(graph, target, Fitted(*np.exp(logarithms))) / us for graph, us in timed])

    best = least_squares(errors, np.log(FITTED), loss="soft_l1", f_scale=0.1).x
    return Fitted(*np.exp(best)), errors(best)


def main(path: Path | None) -> None:
    if path and path.exists():
        times, target = json.loads(path.read_bytes()), DEFAULT_TARGET
    else:
        stopwatch = Stopwatch(card := attached_card("measuring the model's constants"))
        times, target = [time_call(each, card, stopwatch) for each in convolutions()], card.target
        if path:
            path.write_text(json.dumps(times))
    fitted, errors = fit(times, target)
    median, worst = np.expm1(np.percentile(np.abs(errors), (50, 95)))
    print(f"#: Of {len(errors)} times, half are within {median:.0%}, and 95 in 100 within {worst:.0%}.")
    print("FITTED = Fitted(", *(f"    {key}={x:.3g}," for key, x in fitted._asdict().items()), ")", sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
