"""Fit the constants of the matmul emitter's model, and print them as `emitters/matmul/fitted.py` has them.

    python -m xlab.tuning.product_constants [TIMES.json]

Each of the microbenchmarks in `product_probes.py` is timed under many schedules, good and bad, and the
constants are moved until the predictions are nearest to the times. That takes two minutes on an H100 with 16
cores. The times are kept in the file, if one is named. If it exists they are read from it, and no GPU is
needed.
"""

import itertools
import json
import multiprocessing
import random
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from xlab.cost.targets import Target
from xlab.emitters.matmul.fitted import SPECIALIZED, UNIFORM, Fitted
from xlab.emitters.matmul.model import Priced, price
from xlab.emitters.matmul.plan import MatmulPlan
from xlab.emitters.matmul.search import schedules
from xlab.hlo.tuning import NO_TUNING, Tuning
from xlab.options import Options
from xlab.passes.context import Context
from xlab.runtime.card import attached_card
from xlab.tuning.calibration import measure_card
from xlab.tuning.product_probes import PRODUCTS
from xlab.tuning.search_space import tuned_module
from xlab.tuning.trials import Bench, compiled, runner_of

#: From each family, the schedules that the model likes best, and others drawn from those within `_REACH` of
#: it.
_BEST, _DRAWN, _REACH = 5, 6, 2.0
#: How strongly a constant is held to its present value, so that one which no probe shows stays as it is.
_ANCHOR = 0.05
#: The tensor cores' own limit over the library's best rate, and powers at which a soft maximum is a true one.
_MOST = {"wgmma_peak": 1.25, "mma_peak": 1.25, "on_chip": 16, "overall": 16, "hiding": 16, "ping_pong": 16}
#: The power of its speed that weights a schedule, and the part of a probe's mean error that is excused.
_FOCUS, _FORGIVEN = 1.5, 0.6

#: A probe's schedules, each as its tuning's choices with its time in microseconds.
Times = list[tuple[dict[str, Any], float]]


class Probe:
    def __init__(self, text: str, target: Target) -> None:
        self.context = Context(Options(), target)
        self.module = compiled(text, self.context)
        plan = self.context.plans.of(self.module, self.module.entry, self.module.entry.root)
        assert isinstance(plan, MatmulPlan)
        self.problem = plan.problem

    def priced(self, tuning: Tuning = NO_TUNING) -> tuple[Priced, ...]:
        return schedules(self.problem, self.context.target, tuning)

    def tunings(self) -> Iterator[Tuning]:
        draw = random.Random(0)
        for specialized, loads in ((False, Tuning(loads="threads")), (True, Tuning(loads="engine"))):
            family = [each for each in self.priced(loads) if each.schedule.specialized == specialized]
            rest = [each for each in family[_BEST:] if each.predicted_us < _REACH * family[0].predicted_us]
            yield from (each.tuning for each in [*family[:_BEST], *draw.sample(rest, min(_DRAWN, len(rest)))])
            for resident in (1, 2):
                yield from [each.tuning for each in family if each.resident == resident][: _BEST // 2]
            for kind in itertools.product((1, 2), "mn", ("shared", "engine")) if specialized else ():
                alike = (
                    x for x in family if (x.schedule.consumers, x.schedule.rows, x.schedule.epilogue) == kind
                )
                yield from (each.tuning for each in itertools.islice(alike, _BEST // 2))
            if specialized and family:
                yield from (replace(family[0].tuning, epilogue=each) for each in ("shared", "engine"))


def time_schedules(text: str, turn: AbstractContextManager[object], tunings: Sequence[Tuning] = ()) -> Times:
    """Many processes generate kernels at once, and each waits its `turn` to time them."""
    card = attached_card("measuring the model's constants")
    probe = Probe(text, card.target)
    tunings = tunings or list(dict.fromkeys(probe.tunings()))
    runners = [runner_of(tuned_module(probe.module, each), probe.context) for each in tunings]
    for each in runners:
        each.on_gpu("measuring")
    with turn, card.exclusively(runners[0].executable.total_bytes):
        bench = Bench(card, probe.module, runners[0], card.target)
        timings = [bench.time(each) for each in runners]
    for tuning, timing in zip(tunings, timings, strict=True):
        if timing.problem:
            raise ValueError(f"with {dict(tuning.choices)}, {timing.problem}:\n{text}")
    return [(dict(each.choices), x.measured_us or 0) for each, x in zip(tunings, timings, strict=True)]


def measure() -> tuple[dict[str, Any], list[Times]]:
    """The card's measured rates, and each probe's times."""
    card = asdict(measure_card(attached_card("measuring the model's constants")))
    spawning = multiprocessing.get_context("spawn")
    with spawning.Manager() as manager, ProcessPoolExecutor(mp_context=spawning) as pool:
        return card, list(pool.map(time_schedules, PRODUCTS, [manager.Lock()] * len(PRODUCTS)))


def fit(start: Fitted, timed: Sequence[tuple[Priced, float]], target: Target) -> tuple[Fitted, np.ndarray]:
    """The constants, and the logarithm of each prediction over its time.

    The model is there to choose. So a probe's fastest schedules count most, and an error that they all share
    counts for less than one that sets them apart.
    """
    names, first = zip(*asdict(start).items(), strict=True)
    times = np.array([us for _, us in timed])
    alike = np.array([[x.problem == y.problem for x, _ in timed] for y, _ in timed])
    weights = (np.where(alike, times, np.inf).min(1) / times) ** _FOCUS
    averaging = alike * weights / (alike @ weights)[:, None]

    def moved(logarithms: np.ndarray) -> Fitted:
        return Fitted(**dict(zip(names, (first * np.exp(logarithms)).tolist(), strict=True)))

    def errors(fitted: Fitted) -> np.ndarray:
        again = (price(x.problem, target, x.schedule, x.shared_bytes, x.registers, fitted) for x, _ in timed)
        return np.log([each.predicted_us / us for each, (_, us) in zip(again, timed, strict=True)])

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        own = errors(moved(logarithms))
        return np.concatenate([weights * (own - _FORGIVEN * averaging @ own), _ANCHOR * logarithms])

    highest = [np.log(_MOST[name] / x) + 1e-3 if name in _MOST else 3 for name, x in asdict(start).items()]
    found = least_squares(residuals, np.zeros(len(names)), bounds=(-3, highest), loss="soft_l1", f_scale=0.05)
    best = moved(found.x)
    return best, errors(best)


def main(path: Path | None) -> None:
    card, times = json.loads(path.read_bytes()) if path and path.exists() else measure()
    if path and not path.exists():
        path.write_text(json.dumps([card, times]))
    target = Target(**card)
    timed = [
        (probe.priced(Tuning(**choices))[0], us)
        for probe, own in zip((Probe(each, target) for each in PRODUCTS), times, strict=True)
        for choices, us in own
    ]
    for name, start in (("UNIFORM", UNIFORM), ("SPECIALIZED", SPECIALIZED)):
        family = [x for x in timed if x[0].schedule.specialized == (start is SPECIALIZED)]
        fitted, errors = fit(start, family, target)
        median, worst = np.expm1(np.percentile(np.abs(errors), (50, 95)))
        print(f"#: Of {len(errors)} times, half are within {median:.0%}, and 95 in 100 within {worst:.0%}.")
        print(
            f"{name} = Fitted(", *(f"    {key}={x:.3g}," for key, x in asdict(fitted).items()), ")", sep="\n"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
