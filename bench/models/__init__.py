"""Whole models, before and after `opweld.torch.accelerate` and `opweld rewrite`."""

import re


def time_models(options):
    import torch

    for device in options.device or ["cuda" if torch.cuda.is_available() else "cpu"]:
        print(f"\nWhole models on {device}, in milliseconds", flush=True)
        for row in _rows(device, options):
            print(show_row(row), flush=True)
            yield row


def _rows(device, options):
    from models import ort, pytorch
    from models.workloads import workloads

    def wanted(engine):
        return [name for name in workloads(device) if re.search(options.match, f"{engine} {name}")]

    seconds = options.seconds or (1 if device == "cuda" else 5)
    modes = [mode for mode in ("eager", "compile") if mode in (options.peer or [mode])]
    yield from pytorch.rows(wanted("pytorch"), device, modes, seconds)
    if device == "cpu":  # an ONNX model has no memory format
        yield from (ort.row(name, seconds) for name in wanted("onnxruntime") if "last" not in name)


def show_row(row):
    before, after = row["before"] * 1e3, row["after"] * 1e3
    changes = ", ".join(f"{count} {name}" for name, count in row["changes"].items())
    return (
        f"{row['case']:36} {before:8.3f} -> {after:8.3f} ({before / after:.3f}x,"
        f" noise {row['noise']:.1%} in {row['rounds']} rounds)"
        f"  error {row['error']:.0e}  {changes or 'no change'}"
    )
