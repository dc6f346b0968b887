import json

import numpy as np
import pytest
import yaml

import opweld

ODD = 'a "quote",\n*/ ../ \\'
PLUGIN = f"""
name: {json.dumps(ODD)}
versions:
  "1": {{attributes: []}}
  "10":
    inputs: [class, "on", T]
    outputs: [reference]
    input_dims: {{class: 2, "on": 1}}
    input_dim_constraints: ["on_0 == 2*class_1", "T_1 MULTIPLE_OF size_0", "class_0 == EOF_1"]
    output_dims: {{reference: "class_0, T_1, size_0 + 1"}}
    attributes: [size, EOF, scale, pads, mode, heads]
    attribute_types:
      {{size: int32, EOF: float32, scale: float32, pads: int32, mode: char, heads: int32}}
    attribute_length: {{size: 1, scale: 1, pads: 2, mode: -1, heads: 1}}
    attribute_dims: {{EOF: 2}}
    attribute_options:
      size: [2, 6, 9]
      scale: {{min: "0", max: "1"}}
      pads: {{min: "=3, 0", max: "=pinf"}}
      mode: ["new", "*/", "\\"q\\""]
      heads: {{min: "0", max: "=pinf"}}
    attribute_constraints: ["heads * k == size"]
    attributes_required: [size, scale, pads, mode]
    abs_tol: 1e-5
    rel_tol: 1e-4
    {json.dumps(ODD)}: 1
"""
VALID = {"size": 6, "scale": 0.5, "pads": [3, 1], "mode": "*/", "heads": 3}
MSOPGEN = {
    "op": "AddCustom",
    "input_desc": [
        {
            "name": "x",
            "param_type": "required",
            "format": ["ND", "NZ", "ND"],
            "type": ["fp16", "fp16", "int4"],
        },
        {"name": "y", "param_type": "optional", "type": "float"},
    ],
    "output_desc": [{"name": "z", "type": ["half", "float16", "int8"]}],
    "attr": [
        {"name": "label", "param_type": "optional", "type": "string", "default_value": ODD},
        {"name": "axes", "param_type": "optional", "type": "listInt", "default_value": "[1, -2]"},
        {"name": "keep", "param_type": "optional", "type": "bool", "default_value": "false"},
        {"name": "eps", "param_type": "required", "type": "float"},
    ],
}


@pytest.fixture(scope="module")
def imported(features, grouped, run, build_together, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    (folder / "plugin.yaml").write_text(PLUGIN)
    (folder / "add.json").write_text(json.dumps([MSOPGEN]))
    run("export", "ascend", features.path, "--op", "Attributes", "--op", "Pick", "-o", folder)
    for file in [grouped, folder / "plugin.yaml", *folder.glob("*.json")]:
        run("import", file, "-o", folder, "--domain", "imported")
    return build_together(folder)


def plan(operator, shapes, **attributes):
    layouts = [shape and ("float32", shape, None) for shape in shapes]
    return operator.bind(**attributes).plan(layouts).shapes


def test_a_plugins_rules_hold_whatever_its_names_are(imported):
    operator = imported.operator(ODD)
    assert operator.schema.version == 10
    assert (operator.schema.outputs[0].atol, operator.schema.outputs[0].rtol) == (1e-5, 1e-4)
    assert plan(operator, [(2, 3), (6,), (1, 12, 5), (7, 2)], **VALID) == [(2, 12, 7)]
    assert plan(operator, [(2, 3), (6,), (1, 12), None], **VALID) == [(2, 12, 7)]
    for shapes in (
        [(2, 3), (5,), (1, 12), None],
        [(2, 3), (6,), (1, 13), None],
        [(2, 3), (6,), (1, 12), (7, 3)],
    ):
        with pytest.raises(opweld.Error, match="must"):
            plan(operator, shapes, **VALID)


@pytest.mark.parametrize(
    "wrong",
    [
        {"size": 3},
        {"scale": 0},
        {"scale": 1},
        {"pads": [2, 1]},
        {"pads": [3, 0]},
        {"pads": [3, 1, 1]},
        {"mode": "q"},
        {"heads": 4},
    ],
    ids=str,
)
def test_values_outside_the_file_are_refused(imported, wrong):
    with pytest.raises(opweld.Error, match=next(iter(wrong))):
        imported.operator(ODD).bind(**VALID | wrong)


def test_running_too_early_says_what_is_missing(imported):
    inputs = [np.ones(shape, np.float32) for shape in [(2, 3), (6,), (1, 12)]]
    with pytest.raises(opweld.Error, match="the arithmetic is not written yet"):
        imported.operator(ODD)(*inputs, **VALID)
    with pytest.raises(opweld.Error, match="the shape of 'z' is not written yet"):
        imported.ops.add_custom(np.ones(2, np.float16), eps=1)


def test_msopgen_as_people_write_it(imported):
    schema = imported.ops.add_custom.schema
    assert [(v.inputs, v.outputs) for v in schema.variants] == [
        (("float16", "float32"), ("float16",))
    ]
    assert [a.default for a in schema.attributes] == [ODD, (1, -2), False, None]
    assert [info.optional for info in schema.inputs] == [False, True]


@pytest.mark.parametrize(
    ("name", "content", "gaps"),
    [
        (
            "a.yaml",
            PLUGIN,
            ["no rank for 'T'", "no default for 'heads'", "type of 'reference'", "not understood"],
        ),
        ("a.json", json.dumps(MSOPGEN), ["no shape for 'z'", "no 'int4'", "['NZ'] is not kept"]),
    ],
    ids=["yaml", "json"],
)
def test_what_a_file_leaves_unsaid_is_listed(command, tmp_path, name, content, gaps):
    (tmp_path / name).write_text(content)
    status, out, _ = command("import", tmp_path / name, "-o", tmp_path / "new")
    assert status == 0 and [gap for gap in gaps if gap not in out] == []


@pytest.mark.parametrize("name", ["Attributes", "Pick"])
def test_msopgens_json_comes_back(features, imported, name):
    def facts(schema):
        return (
            [(t.name, t.optional) for t in schema.inputs + schema.outputs],
            [(v.inputs, v.outputs) for v in schema.variants],
            [(a.name, a.kind.replace("enum", "string"), a.default) for a in schema.attributes],
        )

    assert facts(imported.operator(name).schema) == facts(features.operator(name).schema)


def test_a_plugins_description_comes_back(grouped, imported, run, tmp_path):
    run("export", "tensorrt-spec", imported.path, "--op", "Grouped_TRT", "-o", tmp_path)
    first, second = (
        yaml.safe_load(f.read_text())["versions"]["3"] for f in (grouped, tmp_path / grouped.name)
    )
    assert first["output_dims"] == {"y": "x_0, groups_0 * x_1"}
    assert "x_1 MULTIPLE_OF groups_0" in first["input_dim_constraints"]
    assert first["input_dim_range"] == {"x": {"min": "=1, =0", "max": "=100, =pinf"}}
    assert first["attribute_length"]["pair"] == 2
    for version in (first, second):
        del version["configs"]
    del first["golden_io_path"]  # which needs the arithmetic
    assert second == first
