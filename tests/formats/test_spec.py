import base64
import io
import json

import numpy as np
import pytest
import yaml

import opweld


def golden_of(spec):
    return spec.with_name(spec.name.replace("Config.yaml", "GoldenIO.json"))


def test_every_operator_keeps_to_its_own_description(features, formats, run, tmp_path, device):
    for library, chosen in (
        (features, []),
        (formats, []),
        (opweld.builtin(), ["--op=HcPre", "--op=Elementwise"]),
    ):
        folder = tmp_path / library.domain
        run("export", "tensorrt-spec", library.path, *chosen, "-o", folder)
        for spec in sorted(folder.glob("*.yaml")) if device == "cpu" or chosen else ():
            run(
                "check",
                library.path,
                "--spec",
                spec,
                "--golden",
                golden_of(spec),
                "--device",
                device,
            )


def test_the_tolerances_cover_the_types_that_no_case_has(features, run, tmp_path):
    case = "--case=...=[2] k=64 n=3 x:float32"
    run("export", "tensorrt-spec", features.path, "--op=Project", case, "-o", tmp_path)
    run("check", features.path, "--spec", *tmp_path.glob("*.yaml"), "--device=cpu")


def test_export_lists_what_the_format_cannot_say(features, command, tmp_path):
    _, out, _ = command("export", "tensorrt-spec", features.path, "-o", tmp_path)
    for loss in (
        "Twice: The combinations with float64, uint8",
        "Attributes: The defaults of scale, reverse",
        "Project: That bias is optional",
        "Positives: The shape of 'values'",
        "Pick: The shape of 'y'",
        "Exceeds: The check: the shapes must broadcast",
    ):
        assert loss in out


CHANGES = [
    ("output_dims.y", "x_0, x_1", "'y': expected the shape"),
    ("outputs", ["y", "z"], "expected 2 outputs, got 1"),
    ("input_dims.ids", 3, "no call with x float32, ids int32 is taken"),
    ("supported_input_types.combination3", {"x": "int8", "ids": "int32"}, "no call with x int8"),
    ("attribute_options.groups.max", "=5", "no call with groups=5"),
    ("attribute_options.groups.max", "=3", "against the values of 'groups'"),
    ("attribute_options.gain.max", "2", "against the values of 'gain'"),
    ("attribute_options.mode", ["add", "subtract", "max"], "no call with mode='max'"),
    ("attribute_length.pair", 3, "no call with"),
    ("attributes_required", ["groups", "mode", "pair", "shift"], "'gain' is required"),
    ("input_dim_range.x.max", "=101, =pinf", "no call with x_0=101"),
    ("input_dim_range.x.max", "=99, =pinf", "against x_0 <= 99"),
    ("input_dim_constraints", ["x_0 == x_1", "shift_0 == x_1"], "against x_0 == x_1"),
    ("configs.config1.output_types.y", "int32", "expected int32, got float32"),
    ("fp16_rtol", 0, "kernel reference: y["),
]


@pytest.mark.parametrize(("key", "value", "message"), CHANGES, ids=[c[2] for c in CHANGES])
def test_a_difference_fails(formats, grouped, command, tmp_path, key, value, message):
    root = yaml.safe_load(grouped.read_text())
    place, (*parents, last) = root["versions"]["3"], key.split(".")
    for parent in parents:
        place = place[parent]
    place[last] = value
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(root))
    status, out, _ = command(
        "check", formats.path, "--spec", tmp_path / "spec.yaml", "--device=cpu"
    )
    assert status == 1 and message in out


def rewritten(grouped, folder, side, name, change):
    content = json.loads(golden_of(grouped).read_text())
    tensor, file = content["config1"][0][side][name], io.BytesIO()
    np.save(file, change(np.load(io.BytesIO(base64.b64decode(tensor["array"])))))
    tensor["array"] = base64.b64encode(file.getvalue()).decode()
    (folder / "golden.json").write_text(json.dumps(content))
    return folder / "golden.json"


@pytest.mark.parametrize(
    ("side", "name", "change", "status", "message"),
    [
        ("inputs", "x", np.asfortranarray, 0, "ok     golden"),
        ("inputs", "x", lambda x: x[None], 1, "expected 2 dimensions, got 3"),
        ("outputs", "y", lambda y: y + 0.01, 1, "golden data"),
        ("outputs", "y", lambda y: y[1:], 1, "'y': expected the shape"),
        ("outputs", "y", lambda y: y.astype(object), 2, "outputs.y.array: expected a .npy file"),
    ],
)
def test_golden_data(formats, grouped, command, tmp_path, side, name, change, status, message):
    golden = rewritten(grouped, tmp_path, side, name, change)
    got, out, err = command(
        "check", formats.path, "--spec", grouped, "--golden", golden, "--device=cpu"
    )
    assert got == status and message in out + err
