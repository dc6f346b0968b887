"""What `opweld bench` reports. How long anything takes is not asserted."""

import json

import pytest

from opweld.bench import cases
from opweld.bench.render import duration
from opweld.check.draw import Drawer
from opweld.cli import main


def test_every_kernel_is_timed_beside_the_floor(features, device, capsys):
    case = "...=[64] k=512 n=256 x:float32 bias:none"
    words = ["--op", "Project", "--case", case, "--device", device, "--seconds", "0", "--json"]
    assert main(["bench", str(features.path), *words]) == 0
    timings = json.loads(capsys.readouterr().out)
    kernels = {k.name for k in features.operator("Project").schema.kernels if k.device == device}
    assert {name for timing in timings for name in timing["kernels"]} == kernels
    for timing in timings:
        assert timing["bytes"] == 4 * (64 * 512 + 512 * 256 + 64 * 256)
        assert min(timing["floor"], *timing["kernels"].values()) > 0


def test_a_function_is_timed_and_charted(features, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    (tmp_path / "peer.py").write_text("def twice(x): return x + x\ndef broken(x): return x.nope")
    chart = tmp_path / "charts" / "twice.svg"
    words = ["bench", str(features.path), "--op", "Twice", "--device", "cpu", "--seconds", "0"]
    words += ["--case", "...=[100000]"]
    assert main([*words, "--against", f"{tmp_path}/peer.py:twice", "--chart", str(chart)]) == 0
    title, header, *rows = capsys.readouterr().out.splitlines()
    assert title.startswith("Twice on cpu: ...=[100000] x:float32 (800.0 kB, floor ")
    assert header.split()[-1] == "speed-up"
    assert [row.split()[0] for row in rows] == ["threaded", "reference", "peer.py:twice"]
    assert "threaded" in chart.read_text()

    assert main([*words, "--against", f"{tmp_path}/peer.py:broken"]) == 0
    assert "peer.py:broken was skipped: AttributeError" in capsys.readouterr().out


@pytest.mark.gpu
def test_a_pytorch_function_is_timed_on_the_gpu(features, tmp_path, capsys):
    pytest.importorskip("torch")
    (tmp_path / "peer.py").write_text("import torch\ndef twice(x): return torch.add(x, x)")
    words = ["--against", f"{tmp_path}/peer.py:twice", "--case", "x:bfloat16", "--device", "cuda"]
    assert main(["bench", str(features.path), *words, "--seconds", "0", "--json"]) == 0
    (timing,) = json.loads(capsys.readouterr().out)
    assert timing["note"] == ""
    assert timing["against"] > 0


def test_open_sizes_grow_and_written_ones_stay(features):
    drawer = Drawer(features.operator("RunningSum"), ["cpu"], seed=0)
    (written,) = cases.choose(drawer, ["n=7"])
    assert written.case.sizes["n"] == 7
    small, large = cases.choose(drawer, [])
    assert small.elements < 100_000 < 4_000_000 < min(large.elements, written.elements)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--chart", "out.txt"], "a chart ends in .png"),
        (["--kernel", "fast"], "no kernel 'fast'"),
        (["--op", "Pick", "--kernel", "reference", "--case", "n=0"], "n > 0"),
        (["--op", "Twice", "--against", "nowhere:f"], "No module named 'nowhere'"),
    ],
)
def test_bad_input_exits_with_2(features, capsys, words, message):
    assert main(["bench", str(features.path), *words]) == 2
    assert message in capsys.readouterr().err


def test_durations_have_three_digits():
    shown = [duration(seconds) for seconds in (4.2e-8, 0.00099999, 0.0123, 2)]
    assert shown == ["42.0 ns", "1.00 ms", "12.3 ms", "2.00 s"]
