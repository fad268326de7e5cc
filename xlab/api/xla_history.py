"""The history of one of XLA's own compilations, with xlab as a second opinion."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from xlab.advice.adviser import Adviser
from xlab.analysis.sharding import can_partition, is_partitioned
from xlab.api.advice import adviser_of
from xlab.api.history import History
from xlab.cost.targets import TARGETS, TARGETS_BY_CARD, Target, estimate_target
from xlab.errors import InvalidInputError
from xlab.frontend.dumps import live, saving, timing
from xlab.frontend.dumps.reader import DumpRecord
from xlab.hlo.folders import without_folders
from xlab.hlo.module import Module
from xlab.hlo.parser import parse
from xlab.options import Options
from xlab.outputs import check_spares, inputs_of
from xlab.passes.prepare.unfuse import unfuse_all
from xlab.record.profile import Profile
from xlab.record.steps import Step
from xlab.record.wording import plural
from xlab.runtime.card import why_no_gpu
from xlab.storage.archive import other_than_saved
from xlab.views.subject import Subject

_LISTED = 8
#: XLA's names for what `estimate_target` takes.
_FIGURES = (
    "core_count", "clock_rate_ghz", "threads_per_core_limit", "shared_memory_per_block_optin",
    "l2_cache_size", "device_memory_size", "memory_bandwidth",
)  # fmt: skip


class XlaHistory(History):
    """Steps, decisions, kernels and buffers are all XLA's. `load_history` and `explore` make one.

    `compile` is xlab's `compile_for`. A compile in this process also gives its executable, and its input as a
    `program` with the large constants that a dump leaves out. `profile` is from a trace.
    """

    _record: DumpRecord

    def __init__(
        self,
        record: DumpRecord,
        compile: Callable[..., Any],
        executable: Any = None,
        program: Callable[[], Module] | None = None,
        *,
        profile: Profile | None = None,
    ) -> None:
        profile = profile or saving.saved_profile(record.dumped)
        super().__init__(record.timed_by(profile) if profile else record)
        self._compile, self._executable = compile, executable
        self._program = program or (lambda: record.module)
        self._last_profile = profile and replace(profile, recorded=True)
        if isinstance(profile, timing.TracedProfile) and (names := profile.unmatched):
            listed = ", ".join(x[:80] for x in names[:_LISTED]) + ", ..." * (len(names) > _LISTED)
            record.notes.append(
                f"The trace and the dump leave {plural(len(names), 'kernel')} unmatched, whose time no line "
                f"or scope includes: {listed}. last_profile.unmatched lists them."
            )

    @property
    def notes(self) -> tuple[str, ...]:
        """What is sharded, what the dump lacks, and the flag that would give it.

        A file that proves unreadable adds one.
        """
        return tuple(self._record.notes)

    @property
    def modules(self) -> tuple[str, ...]:
        """All the dump's modules. `load_history` takes any of them as `module`."""
        return self._record.modules

    @property
    def device(self) -> Mapping[str, str]:
        """XLA's description of the GPU, under its own keys. It is empty if the dump has none."""
        return self._record.device

    def second_opinion(self, step: Step | int | None = None, options: Options | None = None) -> Any:
        """xlab's Compilation of XLA's input, or of the module after a step, to `compare` or try what-ifs on.

        XLA's fusions and schedule are undone first, so the kernels are all xlab's choice. The target is the
        GPU that the dump was made for, unless `options` names one. Of a sharded program, both sides are
        one device's share: xlab partitions it for the same mesh, or if it cannot, takes XLA's share.
        """
        if isinstance(step, int) and -len(self.steps) <= step < len(self.steps):
            step = self.steps[step]
        if step is not None and not isinstance(step, Step):
            raise InvalidInputError(
                f"step must be one of the {len(self.steps)} steps or its index, not {step!r}"
            )
        card = self._card()
        if card and card.name in TARGETS and isinstance(options, Options | None):
            options = replace(options or Options(), target=(options and options.target) or card.name)
        start = step.after if step else None
        if not is_partitioned(given := start or self._record.module) and not can_partition(given):
            start = self._record.partitioned or start
        if start is None:
            return self._compile(card, self._program(), options)
        # Read again, since a dump's ids depend on the order in which its steps were looked at.
        module = replace(parse(str(start)), is_scheduled=False)
        return self._compile(card, module, options, passes=[unfuse_all], before="async-expander")

    def profile(self, *arrays: Any) -> Profile:
        """Time XLA's kernels on the GPU. With no arguments, inputs are made up.

        A dump holds nothing that runs, so the installed XLA compiles its input again, and a kernel gets a
        time only if it comes out the same. Where JAX has no GPU, and no arrays are given, this is the
        profile that was saved, or read from a trace.
        """
        if self._record.is_cpu or self.failure:
            state = "are for the CPU" if self._record.is_cpu else "are not in the dump, which ends early"
            raise InvalidInputError(f"there is nothing to time on a GPU: XLA's kernels {state}")
        if self._last_profile is not None and not arrays and timing.why_no_gpu():
            return self._last_profile
        timing.require_gpu()
        self._last_profile = timing.profile(self._compiled, self._record, arrays)
        return self._last_profile

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this module's part of the dump, and the last profile, as one file for `xlab.load_history`."""
        record = self._record
        check_spares(path, other_than_saved(inputs_of(record.module)))
        saving.save(record.dumped, (record.module, record.final), self._last_profile, path)

    def ir(self, stage: str) -> Any:
        """As `History.ir`. XLA's LLVM IR and PTX are its files as they are, where the dump has them."""
        endings = {"llvm_ir": "ir-with-opt.ll", "ptx": "ptx"}
        if not isinstance(stage, str) or stage not in endings:
            return super().ir(stage)
        if not (files := self._record.dumped.ending(endings[stage])):
            raise InvalidInputError(
                f"XLA left no {stage} in this dump: no file's name ends in {endings[stage]}"
            )
        return without_folders("\n".join(each.text() for each in files))

    def __repr__(self) -> str:
        record = self._record
        outcome = f"stopped: {self.failure}" if self.failure else plural(len(self.kernels), "kernel")
        steps = plural(len(self.steps), "step")
        title = f"<XLA's history of {record.module.name} for {record.target}: {steps}, {outcome}>"
        return "\n".join([title, *self.notes])

    @cached_property
    def _compiled(self) -> live.Compiled:
        if self._executable is not None:
            return live.Compiled(self._record, self._executable)
        return live.compile_module(self._record.module)

    def _card(self) -> Target | None:
        """The dump's GPU, if it is a stored one or XLA described it."""
        name, device = self._record.target, {"minor": "0", **self.device}
        if stored := TARGETS_BY_CARD.get(name):
            return stored
        try:
            figures = [float(device[each]) for each in _FIGURES]
            capability = int(device["major"] + device["minor"])
        except (KeyError, ValueError):
            return None
        if not all(0.1 < each < 2**53 for each in figures):
            return None
        multiprocessors, ghz, threads, shared, l2, memory, bandwidth = figures
        sizes = int(threads), int(shared), int(l2), int(memory)
        return estimate_target(name, capability, int(multiprocessors), ghz, *sizes, bandwidth / 1e6)

    def _new_adviser(self) -> Adviser:
        return adviser_of(self.second_opinion, None if self._record.is_cpu else self._record)

    def _subject(self) -> Subject:
        can_measure = not self._record.is_cpu and not self.failure and why_no_gpu() is None
        can_measure = can_measure and timing.why_no_gpu() is None
        return Subject(
            self._record,
            profile=self.profile if can_measure else None,
            outputs=(lambda: timing.made_up_outputs(self._compiled)) if can_measure else None,
            last_profile=lambda: self._last_profile,
            notes=self._record.notes,
            adviser=lambda: self._adviser,
            siblings=self._siblings,
            second_opinion=lambda snapshot: self.second_opinion(
                snapshot - 1 if snapshot else None
            )._subject(),
        )
