"""transformers' DeepSeek-V4 before and after opweld.torch.accelerate: its logits and its time.

The model has V4-Flash's width and attention, with few layers, few small experts and random weights.
"""

import argparse
import copy
import json
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, DeepseekV4Config

import opweld.torch

SMALLER = {
    "vocab_size": 4096,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 512,
}


def build_model(device, dtype, **settings):
    """Seeded, and with values in the weights that transformers starts at 0 or 1."""
    torch.manual_seed(0)
    config = DeepseekV4Config(**{**SMALLER, **settings})
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    for name, module in model.named_modules():
        if name.endswith(("_hc", "hc_head")):
            module.float()  # as in a checkpoint
            for weight in module.parameters():
                weight.data.normal_(0, weight.shape[-1] ** -0.5 if weight.ndim == 2 else 0.5)
        elif name.endswith("layernorm"):
            module.weight.data.uniform_(0.5, 1.5)
        elif hasattr(module, "tid2eid"):
            ranking = torch.rand(config.vocab_size, config.n_routed_experts).argsort()
            module.tid2eid.copy_(ranking[:, : config.num_experts_per_tok])
    return model


def milliseconds(step, device):
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    step()
    wait()
    return (time.perf_counter() - start) * 1e3


def fastest(steps, device, rounds):
    """The least time of each step. They take turns, so that they share any drift."""
    times = [[milliseconds(step, device) for step in steps] for _ in range(rounds + 1)]
    return [min(column) for column in zip(*times[1:], strict=True)]


def prefill(model, tokens):
    return lambda: model(tokens, logits_to_keep=1)


def decode(model, tokens):
    cache = model(tokens, logits_to_keep=1).past_key_values
    return lambda: model(tokens[:, -1:], past_key_values=cache)


def agreement(before, after, tokens):
    """Rounding alone moves a half-precision model's logits, so float32 is the judge of both."""

    def distance(actual, expected):
        return ((actual.float() - expected).norm() / expected.norm()).item()

    exact, exact_after = (copy.deepcopy(model).float()(tokens).logits for model in (before, after))
    return {
        "float32, after against before": distance(exact_after, exact),
        "before against float32": distance(before(tokens).logits, exact),
        "after against float32": distance(after(tokens).logits, exact),
    }


def our_kernels(step):
    """The microseconds that each of opweld's GPU kernels takes in one step, and its launches."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    events = (event for event in profile.key_averages() if "opweld" in event.key)
    return {event.key: (event.device_time_total, event.count) for event in events}


@torch.inference_mode()
def measure(options):
    device = torch.device(options.device)
    settings = {"hidden_size": options.width, "num_hidden_layers": options.layers}
    before = build_model(device, torch.bfloat16, **settings)
    after = opweld.torch.accelerate(copy.deepcopy(before))

    def tokens(*shape):
        return torch.randint(before.config.vocab_size, shape, device=device)

    errors = agreement(before, after, tokens(1, 256))
    steps, times = {}, {}
    cases = [(prefill, batch, options.prompt, 8) for batch in options.prefill]
    cases += [(decode, batch, 128, 30) for batch in options.decode]
    for kind, batch, length, rounds in cases:
        prompt = tokens(batch, length)
        name = f"{kind.__name__} {batch} x {length if kind is prefill else 1}"
        steps[name] = kind(after, prompt)
        times[name] = fastest([kind(before, prompt), steps[name]], device, rounds)
    on_gpu = device.type == "cuda"
    return {
        "device": torch.cuda.get_device_name(device) if on_gpu else "cpu",
        **settings,
        "logit_error": errors,
        "milliseconds": times,
        # Last, since launches stay slower once the profiler has run.
        "kernels": {name: our_kernels(step) for name, step in steps.items() if on_gpu},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--prompt", type=int, default=512, help="tokens of each prefill")
    parser.add_argument("--prefill", type=int, nargs="*", default=[1, 16], help="batch sizes")
    parser.add_argument("--decode", type=int, nargs="*", default=[1, 32], help="batch sizes")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()

    results = measure(options)
    print(f"{options.layers} layers of width {options.width}, bfloat16, on {results['device']}")
    for name, error in results["logit_error"].items():
        print(f"relative error of the logits, {name}: {error:.1e}")
    print(f"{'batch x tokens':<20}{'before, ms':>12}{'after, ms':>12}{'speed-up':>10}")
    for name, (before, after) in results["milliseconds"].items():
        print(f"{name:<20}{before:>12.2f}{after:>12.2f}{before / after:>9.2f}x")
    for name, kernels in results["kernels"].items():
        print(f"opweld's kernels in {name}:")
        for kernel, (microseconds, launches) in kernels.items():
            print(f"{microseconds:>10.1f} us in {launches:>2}  {kernel[:120]}")
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
