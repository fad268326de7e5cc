"""The emitter for a `copy` that stands alone. The driver makes it, so there is no code to generate."""

from xlab.cost.model import memory_us, start_us
from xlab.cost.targets import Target
from xlab.emitters.emitter import Emitter
from xlab.record.plans import Plan, Work

MEMCPY = Emitter(name="memcpy", help="A plain copy of an array")


def plan_memcpy(size: int, target: Target) -> Plan:
    work = Work(size, size)
    time = start_us(work, target) + memory_us(work, target)
    return Plan(emitter="memcpy", space=(("bytes", size),), launches=(), work=work, predicted_us=time)
