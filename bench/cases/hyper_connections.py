import itertools

import hc_formulas
import torch
from case import Case, with_compile

import opweld.torch

NAMES = ["hc_pre", "hc_pre_norm", "hc_head", "hc_post", "hc_post_pre"]
NAMES += ["hc_pre_delayed", "hc_post_pre_delayed"]
TOKENS = {"cpu": [1, 8, 32, 128, 2048], "cuda": [1, 8, 32, 128, 512, 2048, 8192, 32768]}
SWEEP = [1, 3, 16, 32, 64, 77, 96, 128, 129, 144, 145, 192, 256, 257, 384, 512, 1000, 2048, 5000]
OTHER_WIDTHS = [2048, 2560, 5120, 6144, 8192]

# The fastest GPU peer at each of TOKENS["cuda"]. docs/performance.md says what each one is.
RECORDED = {
    ("hc_pre", 4096): [7.2, 7.7, 8.2, 9.2, 16.0, 57.3, 205, 796],
    ("hc_pre", 7168): [8.7, 8.9, 9.5, 11.3, 25.7, 96.3, 358, 1397],
    ("hc_head", 4096): [8.3, 8.3, 8.2, 9.4, 19.0, 60.5, 197, 748],
    ("hc_head", 7168): [10.5, 11.3, 11.2, 12.8, 35.9, 111, 399, 1582],
    ("hc_post", 4096): [1.5, 1.8, 2.3, 5.2, 15.0, 52.8, 206, 815],
    ("hc_post", 7168): [1.8, 2.3, 3.3, 7.7, 24.9, 92.0, 357, 1427],
    ("hc_post_pre", 4096): [6.4, 7.7, 11.0, 14.1, 28.0, 105, 410, 1611],
    ("hc_post_pre", 7168): [7.6, 8.9, 13.5, 17.8, 44.9, 188, 714, 2833],
}


def make_case(name, d, tokens, dtype, device, peers):
    operator = opweld.builtin().operator(name)
    known = dict(zip(TOKENS["cuda"], RECORDED.get((name, d), []), strict=False))

    def inputs():
        made = hc_formulas.random_inputs(operator, tokens, d, getattr(torch, dtype), device)
        return list(made.values())

    return Case(
        f"{name} {dtype} d={d} tokens={tokens}",
        inputs,
        getattr(torch.ops.opweld, name),
        peers,
        {"serving kernels": known[tokens]} if tokens in known and dtype == "bfloat16" else {},
    )


def cases(device, sweep):
    sizes = list(itertools.product([4096, 7168], SWEEP if sweep else TOKENS[device], ["bfloat16"]))
    if sweep:
        sizes += itertools.product(OTHER_WIDTHS, [3, 77, 1000, 5000], ["bfloat16"])
        sizes += itertools.product([4096, 7168], [3, 77, 1000, 5000], ["float16", "float32"])
    for name in NAMES:
        # HcPre and HcPreNorm share one function, and each should start with static shapes.
        torch.compiler.reset()
        peers = with_compile(getattr(hc_formulas, name))
        for size in sizes:
            yield make_case(name, *size, device, peers)


def draw(device, rng):
    name, d = rng.choice(NAMES), rng.choice([4096, 7168, *OTHER_WIDTHS])
    tokens = round(TOKENS[device][-1] ** rng.random())
    peers = with_compile(getattr(hc_formulas, name))
    return make_case(name, d, tokens, rng.choice(["bfloat16", "float16"]), device, peers)
