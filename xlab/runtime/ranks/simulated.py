"""A rank on the simulator, so that a launch can be tried with no GPU. Arrays cross by the rendezvous."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xlab.runtime.arrays import to_host
from xlab.runtime.cpu import simulated
from xlab.runtime.executor import arrange, fetch_results
from xlab.runtime.partitions import collective_in, collectives_of, deliver, operands_of
from xlab.runtime.ranks.rank import Partitioned, Rank


class SimulatedRank(Rank):
    def run(self, program: Partitioned, arrays: Sequence[Any]) -> list[Any]:
        executable, partition = program.executable, self.partition(program)
        with self.together(program, "simulate"):
            pieces = program.partitioning.split(to_host(arrays), partition)
            with simulated(executable, program.kernels, pieces) as device:
                for thunk in collectives_of(arrange(executable.thunks), device, partition):
                    self.agree(program.kernels[thunk.kernel].name)
                    operands = self._of_all(program, operands_of(thunk, device))
                    deliver(thunk, device, collective_in(thunk).evaluate(operands)[partition])
                self.agree("the end")
                results = fetch_results(executable, device)
            return program.partitioning.join(self._of_all(program, results)) if self.is_process else results

    def _of_all(self, program: Partitioned, arrays: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
        """Each partition's arrays, which have the shapes of this one's."""
        by_array = [[np.ndarray(x.shape, x.dtype, each) for each in self.gather(x.tobytes())] for x in arrays]
        ranks = program.assignment if self.is_process else range(self.rendezvous.size)
        return [[each[rank] for each in by_array] for rank in ranks]
