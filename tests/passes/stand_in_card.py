"""A stand-in for the card that the autotuner times on, and a program to tune with it."""

import xlab
from tests.passes.check import module_of
from xlab.record.autotuning import Timing

TWINS = """
    x = f32[3000000] parameter(0)
    y = f32[3000000] parameter(1)
    a = f32[3000000] negate(x)
    b = f32[3000000] negate(y)
    ROOT t = (f32[3000000], f32[3000000]) tuple(a, b)
"""
BEST = {"threads": 256, "steps": 2}


class Card:
    """`BEST` is the fastest that is right. Blocks of 512 threads are faster still, but wrong."""

    searches = 0

    def __call__(self, candidates, context):
        self.searches += 1
        plans = [context.plans.of(x, x.entry, x.entry.root) for x in candidates]
        return "Some card", [self.time(dict(each.tuning)) for each in plans]

    def time(self, choices):
        if choices.get("threads") == 512:
            return Timing(measured_us=1.0, spread_us=0.1, difference=0.5, problem="its outputs differ")
        return Timing(measured_us=5.0 if choices == BEST else 10.0, spread_us=0.1, difference=0.0)


def compiled(text=TWINS, **options):
    options = {"target": "h100", "disable_hlo_passes": "horizontal-fusion"} | options
    return xlab.compile(module_of(text), xlab.Options(**options))
