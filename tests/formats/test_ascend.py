import ctypes
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

import opweld
from opweld.build import find_compiler, run_tool
from opweld.tape import Arithmetic, Tape

CANN = Path(__file__).with_name("cann")
TYPES = [
    None,
    "float32",
    "float16",
    "bfloat16",
    "int32",
    "int64",
    "bool",
    "int8",
    "uint8",
]  # as in the stand-in


def dims(draw, low=0, high=4):
    return [draw.choice([0, 1, 1, 2, 3, 5, 9]) for _ in range(draw.randint(low, high))]


def hc_pre(draw):
    m, d = draw.randint(1, 9), draw.randint(0, 9)
    return [[*dims(draw), m, d], [(2 + m) * m, m * d], [3], [(2 + m) * m]], {"hc_mult": m}


def project(draw):
    k, n = dims(draw, 2, 2)
    return [[*dims(draw), k], [k, n], draw.choice([[n], None])], {}


def fold(draw):
    return [dims(draw, 1, 3)], {
        "axis": draw.randint(0, 2),
        "rounding": draw.choice(["down", "up"]),
        "extra": [draw.randint(0, 5) for _ in range(draw.randint(0, 3))],
        "by": draw.randint(0, 12),
    }


def max_pool(draw):
    rank, auto_pad = draw.randint(1, 3), draw.choice(["NOTSET", "NOTSET", "VALID", "SAME_LOWER"])

    def listed(length, low):
        return [draw.randint(low, 2) for _ in range(length)] * (draw.random() < 0.6)

    return [[2, 3, *(draw.randint(2, 12) for _ in range(rank))]], {
        "kernel_shape": [draw.randint(3, 4) for _ in range(rank)],
        "strides": listed(rank, 1),
        "dilations": listed(rank, 1),
        # `setup` refuses other pads beside auto_pad, and is no part of the shape rule.
        "pads": [pad * (auto_pad == "NOTSET") for pad in listed(2 * rank, 0)],
        "ceil_mode": draw.random() < 0.5,
        "auto_pad": auto_pad,
    }


CALLS = {
    "MaxPool": max_pool,
    "HcPre": hc_pre,
    "Project": project,
    "Fold": fold,
    "Exceeds": lambda draw: ([dims(draw, 0, 3), dims(draw, 0, 3)], {}),
    "Pick": lambda draw: ([dims(draw, 1, 1), dims(draw, 1, 1)], {"steps": dims(draw, 0, 1)}),
}


class Generated:
    def __init__(self, path, operators):
        self.library, self.operators = ctypes.CDLL(path), operators

    def shapes(self, name, shapes, attributes):
        kept = []
        for info in self.operators[name].schema.attributes:
            value = attributes.get(info.name, info.default)
            if info.kind == "ints":
                items = np.array(value, np.int64)
                kept.append((np.array([items.ctypes.data, len(value)], np.uint64), items))
            else:
                kind = {"int": np.int64, "float": np.float32, "bool": bool}.get(info.kind, "S64")
                kept.append((np.array(value, kind), None))
        pointers = np.array([array.ctypes.data for array, _ in kept], np.uint64)
        flat = np.array(
            [n for s in shapes for n in ([-1] if s is None else [len(s), *s])], np.int64
        )
        out = np.zeros(64, np.int64)
        count = ctypes.c_size_t(len(shapes))
        if self.library.infer_shapes(
            name.encode(), count, flat.ctypes, pointers.ctypes, out.ctypes
        ):
            return None
        numbers, results = iter(out.tolist()), []
        while (rank := next(numbers)) >= 0:
            results.append(tuple(next(numbers) for _ in range(rank)))
        return results

    def types(self, name, types):
        given, out = np.array([TYPES.index(t) for t in types], np.int32), np.zeros(16, np.int32)
        if self.library.infer_types(name.encode(), given.ctypes, out.ctypes):
            return None
        return tuple(TYPES[code] for code in out if code)

    def by_tape(self, name, shapes, attributes):
        try:
            tape = Tape.trace(self.operators[name].bind(**attributes), shapes)
            return tape.evaluate(name, shapes, Arithmetic())
        except opweld.Error:
            return None


@pytest.fixture(scope="module")
def generated(features, formats, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ascend")
    homes = {"HcPre": opweld.builtin(), "MaxPool": opweld.builtin(), "Fold": formats}
    operators = {name: homes.get(name, features).operator(name) for name in CALLS}
    for name, operator in operators.items():
        run("export", "ascend", operator.library.path, "--op", name, "-o", folder)
    flags = ["-std=c++11", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", f"-I{CANN}"]
    sources = [CANN / "driver.cpp", *folder.glob("op_host/*_infershape.cpp")]
    run_tool([*find_compiler(), *flags, *sources, "-o", folder / "all.so"], "compiling")
    return Generated(folder / "all.so", operators)


@pytest.mark.parametrize("name", CALLS)
def test_generated_shapes_are_the_tapes(generated, name):
    draw, refused = random.Random(name), []
    for _ in range(300):
        shapes, attributes = CALLS[name](draw)
        if draw.random() < 0.3 and (victim := draw.choice(shapes)):
            victim[draw.randrange(len(victim))] += 1
        expected = generated.by_tape(name, shapes, attributes)
        assert generated.shapes(name, shapes, attributes) == expected, (shapes, attributes)
        refused.append(expected is None)
        if expected is None:
            continue
        hidden = [s and [-1 if draw.random() < 0.4 else n for n in s] for s in shapes]
        for got, want in zip(generated.shapes(name, hidden, attributes), expected, strict=True):
            assert all(a in (-1, b) for a, b in zip(got, want, strict=True)), (hidden, attributes)
    assert 10 < sum(refused) < 250


def test_what_is_known_survives_unknown_extents_and_ranks(generated):
    weights = [[24, 64], [3], [24]]
    known = [(-1, 7, 16), (-1, 7, 4), (-1, 7, 4, 4)]
    assert generated.shapes("HcPre", [[-1, 7, -1, 16], *weights], {}) == known
    assert generated.shapes("HcPre", [[-1, 7, 4, 16], [-2], [-2], [-1]], {}) == known
    assert generated.shapes("HcPre", [[-2], *weights], {}) == [(-2,)] * 3
    assert generated.shapes("Exceeds", [[-1, -1, 3], [5, 1, -1]], {}) == [(5, -1, 3)]
    assert generated.shapes("Project", [[2, 3], None, None], {}) is None


def test_generated_types_are_the_variants(generated):
    for name, operator in generated.operators.items():
        for variant in operator.schema.variants:
            assert generated.types(name, variant.inputs) == variant.outputs
    assert generated.types("Project", ["float16", "float16", None]) == ("float16",)
    assert generated.types("Project", ["float16", "float32", None]) is None


def test_a_value_that_infer_bakes_in_is_listed_and_never_assumed(
    generated, formats, command, tmp_path
):
    assert generated.by_tape("Fold", [[4]], {"tail": 500}) == [(1000,)]
    assert generated.shapes("Fold", [[4]], {"tail": 500}) is None
    arguments = ["export", "ascend", formats.path, "--op", "Fold", "-o", tmp_path]
    _, out, _ = command(*arguments, "--case", "tail=500")
    assert re.search(r"reads 'tail' as a plain value.* 500 and refuses", out)
    assert "'by' as a plain" not in out


def test_hc_pre_is_declared_as_huawei_declares_it(run, tmp_path):
    run("export", "ascend", "--op", "HcPre", "--types", "bf16", "-o", tmp_path)
    text = re.sub(r"\s", "", (tmp_path / "op_host" / "hc_pre_def.cpp").read_text())
    declared = re.findall(
        r'(\w+put)\("(\w+)"\).ParamType\(REQUIRED\).DataType\(\{ge::DT_(\w+)\}', text
    )
    assert [" ".join(words) for words in declared] == [
        *("Input x BF16", "Input hc_fn FLOAT", "Input hc_scale FLOAT", "Input hc_base FLOAT"),
        *("Output y BF16", "Output post FLOAT", "Output comb_frag FLOAT"),
    ]
    assert re.findall(r'Attr\("(\w+)"\).AttrType\(OPTIONAL\).(.*?);', text) == [
        ("hc_mult", "Int(4)"),
        ("hc_sinkhorn_iters", "Int(20)"),
        ("hc_eps", "Float(1e-06F)"),
        ("norm_eps", "Float(1e-06F)"),
    ]
    assert re.findall(r'AddConfig\("(\w+)"', text) == ["ascend910b", "ascend910_93", "ascend950"]
    assert 'ShapeSupportFlag(true).ExtendCfgInfo("opFile.value","hc_pre")' in text


def test_golden_files_hold_the_operators_results(features, run, tmp_path):
    run(
        "export", "ascend", features.path, "--op", "Positives", "--op", "RunningSum", "-o", tmp_path
    )
    for folder in (tmp_path / "golden").iterdir():
        cases = json.loads((folder / "cases.json").read_text())
        assert len(cases) >= 4
        for case in cases:
            inputs, outputs = (
                [np.fromfile(folder / t["file"], t["type"]).reshape(t["shape"]) for t in case[side]]
                for side in ("inputs", "outputs")
            )
            results = features.operator(folder.name)(*inputs, **case["attributes"])
            for got, want, entry in zip(results, outputs, case["outputs"], strict=False):
                assert got.dtype == want.dtype
                np.testing.assert_allclose(
                    *(x.astype(float) for x in (got, want)), entry["rtol"], entry["atol"]
                )
            assert outputs[2:] in ([], [len(results[0])])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--types=int8", "takes bfloat16, float16, float32; got 'int8'"),
        ('--soc=a");', "a chip is named like"),
    ],
)
def test_bad_options_write_nothing(command, tmp_path, option, message):
    status, _, err = command("export", "ascend", "--op", "HcPre", option, "-o", tmp_path / "new")
    assert status == 2 and message in err
    assert not list(tmp_path.iterdir())
