"""Opening an .xlab file. No pass runs and no code is generated: the GPU gets the PTX that was saved."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from xlab.advice.adviser import Adviser
from xlab.api.advice import adviser_of
from xlab.api.compilation import Compilation
from xlab.api.history import History
from xlab.emitters.kernel import KernelCode
from xlab.emitters.plans import Plans
from xlab.errors import Error, UnsupportedError
from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.options import Options
from xlab.passes.context import Context
from xlab.passes.numerics.precision_assignment import assign_precision
from xlab.passes.pipeline import PIPELINE
from xlab.record.executable import Executable
from xlab.record.kernels import Kernel
from xlab.record.plans import Plan
from xlab.record.profile import Profile
from xlab.runtime.card import why_no_gpu
from xlab.runtime.runner import Place, Runner
from xlab.storage.archive import other_than_saved
from xlab.storage.contents import Contents, load


def open_saved(source: Path | IO[bytes]) -> History:
    return SavedCompilation(load(source))


class SavedCompilation(Compilation):
    def __init__(self, contents: Contents) -> None:
        History.__init__(self, contents.record)
        self._context, self._pipeline = Context(contents.options, contents.target), PIPELINE
        self._last_profile = contents.profile and replace(contents.profile, recorded=True)
        self._saved_passes = contents.own_passes
        executable = contents.executable
        self._runner = executable if isinstance(executable, Error) else _SavedRunner(executable, contents)

    def profile(self, *arrays: Any) -> Profile:
        """Measure again. Where there is no GPU, and no arrays are given, the profile that was saved."""
        if self._last_profile is not None and not arrays and why_no_gpu():
            return self._last_profile
        return super().profile(*arrays)

    def what_if(self, **changes: Any) -> Compilation:
        self._require_passes()
        return super().what_if(**changes)

    def _new_adviser(self) -> Adviser:
        """Experiments are compared with what today's passes make, which need not be what was saved."""

        def compiled() -> Compilation:
            self._require_passes()
            return Compilation(self._record.module, self._context, self._pipeline)

        return adviser_of(compiled)

    def _require_passes(self) -> None:
        if self._saved_passes:
            raise UnsupportedError(
                f"this compilation ran a user's own pass, '{self._saved_passes[0]}', whose code no file "
                "holds. Compile steps[0].before again with that pass"
            )

    def _rerun(self, *_: Any) -> None:
        """Bisection then names the step, but no rule."""
        raise UnsupportedError("today's passes need not be those that made these steps")

    def _inputs_to_spare(self) -> list[Path]:
        return other_than_saved(super()._inputs_to_spare())

    def _own_passes(self) -> tuple[str, ...]:
        return self._saved_passes


class _SavedRunner(Runner):
    """The simulator cannot run PTX, so it alone needs kernels generated again, from the final module."""

    def __init__(self, executable: Executable, contents: Contents) -> None:
        super().__init__(executable, contents.record.kernels, contents.record.module, contents.options)
        self._contents = contents

    def run(self, arrays: Sequence[Any], on: Place) -> list[Any]:
        return self._simulated.run(arrays, on) if on == "simulator" else super().run(arrays, on)

    def device(self, arrays: Sequence[Any], on: Place) -> Any:
        if on == "simulator" and self._simulated.executable is not self.executable:
            raise UnsupportedError(
                "another release saved these kernels. Compile steps[0].before to bisect it"
            )
        return self._simulated.device(arrays, on) if on == "simulator" else super().device(arrays, on)

    @cached_property
    def _simulated(self) -> Runner:
        kernels = [found for each in self.kernels if (found := self._generated_again(each))]
        if len(kernels) == len(self.kernels) and self._states_its_numerics():
            return Runner(self.executable, kernels, self._contents.record.module, self._contents.options)
        # Another release laid out the memory for kernels that this one would write differently.
        old = self._contents.options
        options = Options(strict_math=old.strict_math, enable_fast_min_max=old.enable_fast_min_max)
        return Compilation(
            self._contents.record.final, Context(options, self._contents.target), PIPELINE
        )._runnable()

    def _states_its_numerics(self) -> bool:
        """Format 1 left strict math and a dot's algorithm to the emitters, which now read only the module."""
        final = self._contents.record.final
        if any(isinstance(each.op, ops.Dot) and each.op.algorithm for each in final.instructions()):
            return False
        editor, context = Editor(final), Context(self._contents.options, self._contents.target)
        if context.options.strict_math:
            assign_precision(editor, context)
        return editor.finish() is final

    def _generated_again(self, kernel: Kernel) -> Kernel | None:
        """None if today's plan for the kernel does not fit the memory that the saved one was given."""
        if kernel.code is None:
            return kernel
        module, saved, options = kernel.module, kernel.plan, self._contents.options
        target = self._contents.target
        plan = Plans(target).of(module, module.computations[kernel.computation], kernel.instruction)
        if not isinstance(plan, Plan) or not plan.launches:
            return None
        if (plan.in_place, plan.scratch_bytes) != (saved.in_place, saved.scratch_bytes):
            return None
        code = KernelCode(
            module, kernel.instruction, plan, target, options.strict_math, options.enable_fast_min_max
        )
        return replace(kernel, plan=plan, code=code)
