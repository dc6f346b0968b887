"""Which trials a kernel, or an engine, gets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from opweld.check.draw import GRID_LIMIT, Drawn
from opweld.check.engines import ANY_KERNEL, NATIVE
from opweld.check.options import Options, wanted
from opweld.check.trial import PROBES, SHAPE_PROBES, Abilities, Target, Trial
from opweld.schema import Schema

# Where the library's choice among its kernels can itself go wrong.
_CHOICE_PROBES = ("misaligned", "strided", "independence", "resize")
_NATIVE_PROBES = ("workspace", "page-end", "clone", "stream", "graph")


def trials(
    schema: Schema, target: Target, drawn: Sequence[Drawn], abilities: Abilities, options: Options
) -> Iterator[Trial]:
    fitting = [d for d in drawn if _kernel_for(schema, target, d) is not None]
    for probe in PROBES:
        if not wanted(probe, options.probes) or not _applies(probe, schema, target, abilities):
            continue
        if options.cases:
            # A written case stands for whichever kind of shape is asked for.
            runs = probe == "cases" or probe not in SHAPE_PROBES or bool(options.probes)
            chosen = fitting if runs else []
        elif probe in SHAPE_PROBES:
            chosen = _for_shapes(probe, schema, target, fitting)
        else:
            chosen = _for_special(probe, schema, target, fitting)
        yield from (Trial(target, probe, d.case) for d in chosen)


def _kernel_for(schema: Schema, target: Target, drawn: Drawn) -> int | None:
    on_device = (k for k in drawn.kernels if schema.kernels[k].device == target.device)
    return next((k for k in on_device if target.kernel in (k, ANY_KERNEL)), None)


def _applies(probe: str, schema: Schema, target: Target, abilities: Abilities) -> bool:
    if target.engine != NATIVE and probe in _NATIVE_PROBES:
        return False
    if target.engine == NATIVE and target.kernel == ANY_KERNEL and probe not in _CHOICE_PROBES:
        return False
    return {
        "misaligned": abilities.takes_views,
        "strided": abilities.takes_views,
        "threads": abilities.takes_threads,
        "reload": abilities.saves,
        "independence": schema.independent,
        "page-end": target.device == "cpu",
        "stream": target.device == "cuda",
        "graph": target.device == "cuda",
    }.get(probe, True)


def _for_shapes(probe: str, schema: Schema, target: Target, fitting: list[Drawn]) -> list[Drawn]:
    chosen = [d for d in fitting if d.probe == probe]
    if target.engine == NATIVE or probe == "values":
        return chosen
    # The kernels have had every case. An engine may compile for each, so it gets fewer: the kinds
    # that try its adapter in one type, and one of the rest for each type and kernel.
    if probe in ("attributes", "empty", "ones"):
        return [d for d in chosen if d.variant == _usual_variant(schema, chosen)]
    return list({(d.variant, _kernel_for(schema, target, d)): d for d in reversed(chosen)}.values())


def _for_special(probe: str, schema: Schema, target: Target, fitting: list[Drawn]) -> list[Drawn]:
    fitting = [d for d in fitting if _rows(d) <= GRID_LIMIT or d.probe == "cases"]
    is_reference = target.kernel == len(schema.kernels) - 1
    easy = [d for d in fitting if d.probe == "values"]
    if target.kernel != ANY_KERNEL:
        easy = _one_per_variant(easy)
    bound = [d for d in fitting if d.case.constants][:1]
    longest = sorted((d for d in fitting if d.probe == "long"), key=lambda d: d.elements)
    if probe == "reload":
        changed = [d for d in fitting if d.case.attributes]
        best = max(
            changed, key=lambda d: (bool(d.case.constants), len(d.case.attributes)), default=None
        )
        return [best] if best else (bound or easy)[:1]
    if target.engine != NATIVE:
        return easy[:1]
    odd = _one_per_variant([d for d in fitting if d.probe == "odd"])
    if probe in ("resize", "clone", "stream"):
        chosen = easy + bound
    elif probe in ("threads", "repeat"):
        chosen = easy if is_reference else easy + longest[-1:]
    elif probe == "independence" and not is_reference:
        batches = [d for d in fitting if d.probe in ("long", "cases")]
        chosen = easy + odd + [d for d in batches if _rows(d) > 1]
    else:
        chosen = easy + odd
    return list({d.case: d for d in chosen}.values())


def _one_per_variant(drawn: Sequence[Drawn]) -> list[Drawn]:
    firsts: dict[int, Drawn] = {}
    for item in drawn:
        firsts.setdefault(item.variant, item)
    return list(firsts.values())


def _rows(drawn: Drawn) -> int:
    leading = drawn.case.sizes.get("...", ())
    return math.prod(leading) if isinstance(leading, tuple) else 1


def _usual_variant(schema: Schema, drawn: Sequence[Drawn]) -> int:
    """Every engine has float32."""
    variants = sorted({d.variant for d in drawn})
    return min(variants, key=lambda v: schema.variants[v].inputs[0] != "float32")
