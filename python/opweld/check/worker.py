"""The process in which an operator's code runs, and may crash."""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection

import numpy as np

import opweld
from opweld.check import against, probes
from opweld.check.case import Case
from opweld.check.draw import Drawer, Drawn
from opweld.check.engines import NATIVE, Engine, Inputs
from opweld.check.options import Options
from opweld.check.outcome import Fault, Skipped
from opweld.check.rig import Rig
from opweld.check.sample import Oracle, Sample
from opweld.check.trial import SHAPE_PROBES, Abilities, Finding, Stage, Target, Trial

# In timeouts. Frameworks take their time to load, and to compile a call; references are slow.
_PATIENCE_TO_LOAD = 60
_PATIENCE_IN_ENGINE = 12
_PATIENCE_IN_REFERENCE = 6
_PATIENCE_AT_FIRST_ON_GPU = 6  # that call makes a context, opens libraries and compiles PTX
_LARGE = 1 << 23  # elements for each timeout
_SHOWN_ELEMENTS = 12


class Worker:
    """Its public methods are the requests."""

    def __init__(self, connection: Connection, path: str, engine: str, options: Options) -> None:
        self._connection, self._path, self._name, self._options = connection, path, engine, options
        self._stage = Stage()
        self._scale = 1  # a large case gets more time
        self._passed: set[tuple[Target, Case]] = set()  # plain calls, in this process
        self._sample = functools.lru_cache(maxsize=8)(self._make_sample)

    def serve(self) -> None:
        with contextlib.suppress(EOFError), np.errstate(all="ignore"):
            while True:
                request, *arguments = self._connection.recv()
                self._connection.send(self._answer(request, arguments))

    def abilities(self) -> Abilities:
        engine = self._engine
        return Abilities(
            tuple(engine.devices()), engine.takes_views, engine.takes_threads, engine.saves
        )

    def draw(self, name: str) -> list[Drawn] | opweld.Error:
        options = self._options
        try:
            drawer = self._drawer(name, *self._engine.devices())
            self._enter(Stage(detail="cases are being drawn", patience=_PATIENCE_IN_REFERENCE))
            if options.cases:
                return drawer.given(";".join(options.cases))
            return drawer.everything(options.draws) or self._no_case(drawer)
        except opweld.Error as error:
            return error

    def attempt(self, trial: Trial) -> bytes | None:
        """Returns the saved state, if the trial goes on in a new process."""
        target, engine = trial.target, self._engine
        drawer = self._drawer(target.operator, "cpu", target.device)
        patience = 1 if self._name == NATIVE else _PATIENCE_IN_ENGINE
        if target.kernel == len(drawer.schema.kernels) - 1:
            patience = _PATIENCE_IN_REFERENCE
        if target.device == "cuda" and all(target != passed for passed, _ in self._passed):
            patience = max(patience, _PATIENCE_AT_FIRST_ON_GPU)
        is_plain_first = trial.probe not in SHAPE_PROBES and trial.saved is None
        self._enter(Stage("values" if is_plain_first else trial.probe, patience=patience))

        def announce(detail: str, inputs: Inputs) -> None:
            self._enter(replace(self._stage, detail=detail, inputs=_show(drawer, inputs)))

        rig = Rig(engine, trial, self._sample(target.operator, trial.case), drawer, announce)
        self._scale = 1 + sum(x.size for x in rig.sample.inputs if x is not None) // _LARGE
        if trial.saved is not None:
            probes.life.load(rig, trial.saved)
            return None
        if (target, trial.case) not in self._passed or not is_plain_first:
            rig.verify(rig.sample)
            self._passed.add((target, trial.case))
        if not is_plain_first:
            return None
        self._enter(replace(self._stage, probe=trial.probe))
        saved = probes.SPECIAL[trial.probe](rig)
        return saved if isinstance(saved, bytes) else None

    def _answer(self, request: str, arguments: list[object]) -> object:
        try:
            return getattr(self, request)(*arguments)
        except Skipped as skipped:
            return skipped
        except Fault as fault:
            return Finding(fault.cause, str(fault), self._stage)
        except Exception as error:
            is_plain = isinstance(error, opweld.Error | RuntimeError)
            text = str(error) if is_plain else f"{type(error).__name__}: {error}"
            # On a GPU, a bad address comes back as an error, and ends the context.
            fatal = re.search(r"CUDA: (an illegal|misaligned|unspecified launch|device-side)", text)
            return Finding("crash" if fatal else "error", text.strip(), self._stage)

    def _enter(self, stage: Stage) -> None:
        self._stage = stage
        self._connection.send(replace(stage, patience=stage.patience * self._scale))

    @contextlib.contextmanager
    def _in_oracle(self) -> Iterator[None]:
        before = self._stage
        self._enter(replace(before, in_oracle=True, patience=_PATIENCE_IN_REFERENCE))
        try:
            yield
        except Skipped:
            self._enter(before)
            raise
        self._enter(before)

    @functools.cached_property
    def _engine(self) -> Engine:
        self._enter(Stage(detail=f"{self._name} is being loaded", patience=_PATIENCE_TO_LOAD))
        if self._options.against:
            with contextlib.suppress(opweld.Error):  # `draw` reports it
                if against.load(self._options.against).uses_torch:
                    # On small cases, beside other workers, its threads only wait for each other.
                    importlib.import_module("torch").set_num_threads(1)
        try:
            module = importlib.import_module(f"opweld.check.engines.{self._name}")
        except ModuleNotFoundError as error:
            raise Skipped(f"{error.name} is not installed" if error.name else str(error)) from None
        except (ImportError, OSError) as error:  # a broken installation is no fault of the operator
            raise Skipped(f"it cannot be imported: {error}") from None
        engine: Engine = module.ENGINE(opweld.load(self._path))
        return engine

    def _oracle(self, name: str) -> Oracle:
        function = against.load(self._options.against) if self._options.against else None
        return Oracle(self._engine.library.operator(name), function, self._in_oracle)

    def _make_sample(self, name: str, case: Case) -> Sample:
        return self._oracle(name).sample(case)

    def _drawer(self, name: str, *devices: str) -> Drawer:
        oracle = self._oracle(name)
        if oracle.against is None:
            return Drawer(oracle.operator, devices, self._options.seed)
        return Drawer(oracle.operator, devices, self._options.seed, oracle.against.takes)

    def _no_case(self, drawer: Drawer) -> list[Drawn]:
        raise Fault("no-case", f"every drawn case was refused, like this: {drawer.refusal}")


def _show(drawer: Drawer, inputs: Inputs) -> str:
    lines = []
    for info, x in zip(drawer.schema.inputs, inputs, strict=True):
        if x is not None:
            values = [f"{float(v):.5g}" for v in x.flat] if x.size <= _SHOWN_ELEMENTS else []
            shown = f" = {', '.join(values)}" if values else ""
            lines.append(f"{info.name}: {x.dtype.name} {list(x.shape)}{shown}")
    return "\n".join(lines)
