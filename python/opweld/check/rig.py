"""What a probe works with: one kernel in one engine, a case, and the means to judge a call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opweld.check.draw import Drawer
from opweld.check.engines import Array, Engine, Function, Inputs, Node
from opweld.check.engines.native import NativeFunction
from opweld.check.frame import Setting
from opweld.check.judge import judge
from opweld.check.outcome import Fault
from opweld.check.sample import Sample
from opweld.check.trial import Trial
from opweld.schema import Schema


@dataclass
class Rig:
    engine: Engine
    trial: Trial
    sample: Sample
    drawer: Drawer
    announce: Callable[[str, Inputs], None]  # says what comes next, in case it crashes

    @property
    def schema(self) -> Schema:
        return self.drawer.schema

    def node(self, sample: Sample) -> Node:
        return sample.node(self.trial.target.device, self.trial.target.kernel)

    @functools.cached_property
    def function(self) -> Function:
        return self.engine.prepare(self.node(self.sample))

    @property
    def native(self) -> NativeFunction:
        """For the probes that only the native engine gets."""
        assert isinstance(self.function, NativeFunction)
        return self.function

    def free_inputs(self) -> list[tuple[int, Array]]:
        """Those that a call may change: given, and not constants."""
        tensors = enumerate(zip(self.schema.inputs, self.sample.inputs, strict=True))
        constants = self.sample.case.constants
        return [(i, x) for i, (info, x) in tensors if x is not None and info.name not in constants]

    def call(self, inputs: Inputs, detail: str = "") -> Sequence[Array]:
        self.announce(detail, inputs)
        return self.function(inputs)

    def judge(self, sample: Sample, results: Sequence[Array]) -> None:
        # What non-finite inputs give is for the reference to say, in whichever types it runs.
        is_reference = self.trial.target.kernel == len(self.schema.kernels) - 1
        is_own_judge = self.trial.probe == "nonfinite" and sample is not self.sample
        judge(sample, results, is_reference and not is_own_judge)

    def verify(
        self, sample: Sample, detail: str = "", views: Inputs | None = None
    ) -> Sequence[Array]:
        """Call it on the sample's inputs, or on views of the same values, and judge the results."""
        sample.expected  # noqa: B018 - a kernel must not be blamed for values that the oracle refuses
        inputs = views or sample.inputs
        results = self.call(inputs, detail)
        try:
            self.judge(sample, results)
        except Fault:
            if isinstance(self.function, NativeFunction):
                self._blame_memory(sample, inputs)
            raise
        return results

    def _blame_memory(self, sample: Sample, inputs: Inputs) -> None:
        """Wrong values that come right when unrelated memory is zero have a plainer cause."""

        def passes(setting: Setting) -> bool:
            try:
                self.judge(sample, self.native.frame(inputs, setting).run())
            except Fault:
                return False
            return True

        suspects = {
            "unwritten": (Setting(outputs=0), "the outputs start as zeros"),
            "overread": (Setting(around_inputs=0), "the bytes round the inputs are zeros"),
        }
        for cause, (setting, condition) in suspects.items():
            # A race also comes and goes, so it has to follow the setting every time.
            if all(passes(setting) and not passes(Setting()) for _ in range(3)):
                raise Fault(cause, f"the results are right only if {condition}") from None
