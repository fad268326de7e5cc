"""The collectives of a partitioned program, priced for a topology.

Between GPUs they are NCCL's calls, which are in `nccl.py`. No one device can carry one out, so there is no
reference here: on the simulator, `runtime/partitions.py` hands the arrays over.
"""

from dataclasses import dataclass
from typing import NoReturn

from xlab.cost.graph import Node, Region
from xlab.cost.refusals import Refused, ends_its_kernel
from xlab.cost.topology import collective_us
from xlab.errors import UnsupportedError
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.collectives import PARTITION_ID, Collective, marked_devices
from xlab.hlo.tuning import Tuning
from xlab.libraries import nccl
from xlab.libraries.library import Library, LibraryPlan
from xlab.record.executable import LibraryConfig
from xlab.record.plans import Work

_NAME = "NCCL"


@dataclass(frozen=True)
class CollectiveConfig(LibraryConfig):
    collective: Collective
    operands: tuple[Shape, ...]


def _plan(region: Region, node: Node, tuning: Tuning) -> LibraryPlan:
    if region.members != [node]:
        raise Refused(ends_its_kernel(node))
    graph = node.graph
    collective = Collective.of(node.instruction, graph.computations, marked_devices(node.instruction) or 1)
    operands = tuple(graph[id].instruction.array for id in node.operands)
    work = Work(sum(each.bytes for each in operands), region.bytes_written)
    is_local = collective.kind == PARTITION_ID
    topology = graph.target.topology
    staged = sum(nccl.staged_bytes(collective, operands))
    return LibraryPlan(
        library=_NAME,
        config=CollectiveConfig(collective, operands),
        reads=node.operands,
        in_place=((0, 0),) if collective.kind == "all-reduce" and len(operands) == 1 else (),
        space=(("devices", len(collective.groups[0]) if collective.groups else 1),),
        launches=(),
        assumes="" if is_local else f"{topology.name} (uncalibrated)",
        work=work,
        scratch_bytes=staged,
        predicted_us=graph.target.launch_us
        if is_local
        else collective_us(collective, work.bytes_read, topology) + 2 * staged / graph.target.bytes_per_us,
    )


def _refuse(*_: object) -> NoReturn:
    raise UnsupportedError("a collective needs all the devices of the program that xlab partitioned")


NCCL = Library(
    name=_NAME,
    config=CollectiveConfig,
    install=nccl.INSTALL,
    accepts=lambda node: marked_devices(node.instruction) is not None,
    plan=_plan,
    reference=_refuse,
    prepare=lambda config, communicator: communicator.prepare(config.collective, config.operands),
    price_note=(
        "Collectives are priced from their links' published or given rates (uncalibrated), and count only "
        "where kernels wait for them. Speed across cards has not been measured."
    ),
    is_collective=True,
)
