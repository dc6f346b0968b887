import json
from pathlib import Path

import pytest
import yaml

from opweld.formats.folder import Generated

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))


def plugin(**keys):
    version = {"inputs": ["x"], "outputs": ["y"], "input_dims": {"x": 2}, "attributes": ["a"]}
    version |= {"attribute_types": {"a": "int32"}} | keys
    return yaml.safe_dump({"name": "P", "versions": {"1": version}})


def operator(**keys):
    return json.dumps([{"op": "P", "input_desc": [{"name": "x", "type": ["float"]}]} | keys])


REFUSED = [
    ("yaml", "", "name: expected the plugin's name, got nothing"),
    ("yaml", "name: a\n\tb: c", "cannot read it as YAML: line 2, column 1: "),
    ("yaml", "name: a\nname: b", "'name' is given twice"),
    ("yaml", "name: !!python/object/apply:os.getcwd []", "name: expected"),
    ("yaml", BOMB, "more than 100,000 values"),
    ("yaml", "a: &a [*a]", "nested more than 32 deep"),
    ("yaml", "[" * 5000, "nested more than 32 deep"),
    ("yaml", "#" * 300_000, "up to 262,144 bytes"),
    ("yaml", plugin(inputs=["../x"]), "versions.1.inputs[0]: expected a name"),
    ("yaml", plugin(outputs=["x"]), "the name 'x' is used twice"),
    ("yaml", plugin(input_dims={"z": 1}), "input_dims.z: 'z' is not among the inputs (x)"),
    ("yaml", plugin(input_dims={"x": 9}), "input_dims.x: expected a whole number from 0 to 8"),
    ("yaml", plugin(output_dims={"y": "x_2"}), "output_dims.y: x_2: 'x' has no dimension 2"),
    ("yaml", plugin(output_dims={"y": "x_0.real"}), "output_dims.y: expected arithmetic"),
    ("yaml", plugin(output_dims={"y": "x_0(1)"}), "output_dims.y: expected arithmetic"),
    ("yaml", plugin(input_dim_constraints=["x_0 == 1", "x_0 == 2"]), "no shapes satisfy x_0 == 2"),
    ("yaml", plugin(attribute_options={"a": {"min": "1", "max": "2"}}), "no value lies between"),
    ("yaml", plugin(attribute_types={}), "attribute_types.a: expected float32 or"),
    ("yaml", plugin(abs_tol="nan"), "abs_tol: expected a number"),
    ("json", "[{", "cannot read it as JSON"),
    ("json", "[" * 40 + "]" * 40, "nested more than 32 deep"),
    ("json", "[" * 100_000, "nested more than 32 deep"),
    ("json", '[{"op": "A"}, {"op": "B"}]', "choose one operator with --op; it has A, B"),
    ("json", operator(op="../P"), "[0].op: expected a name"),
    (
        "json",
        operator(output_desc=[{"name": "y", "param_type": "dynamic"}]),
        "required or optional",
    ),
    (
        "json",
        operator(output_desc=[{"name": "y", "type": ["complex64"]}]),
        "output_desc[0].type[0]",
    ),
    ("json", operator(attr=[{"name": "a", "type": "listListInt"}]), "[0].attr[0].type: expected"),
]


@pytest.mark.parametrize(("suffix", "content", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_a_fault_is_named_and_nothing_is_written(command, tmp_path, suffix, content, message):
    (file := tmp_path / f"file.{suffix}").write_text(content)
    status, _, err = command("import", file, "-o", tmp_path / "new" / "op")
    assert status == 2 and message in err
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: yaml.safe_dump(
            yaml.safe_load(text), sort_keys=True, default_style='"'
        ).encode(),
        lambda text: text.replace("'", "").encode(),
        lambda text: json.dumps(yaml.safe_load(text)).encode(),
    ],
    ids=["windows", "utf-16", "sorted and quoted", "unquoted", "flow"],
)
def test_the_way_of_saving_changes_nothing(grouped, run, tmp_path, save):
    (tmp_path / "saved.yml").write_bytes(save(grouped.read_text()))
    run("import", grouped, "-o", tmp_path / "a")
    run("import", tmp_path / "saved.yml", "-o", tmp_path / "b")
    assert len({(tmp_path / name / "grouped_trt.hpp").read_text() for name in "ab"}) == 1


def test_only_force_overwrites(grouped, command, tmp_path):
    (mine := tmp_path / "grouped_trt.cpp").write_text("mine")
    status, _, err = command("import", grouped, "-o", tmp_path)
    assert status == 2 and "--force" in err
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "mine"
    assert command("import", grouped, "-o", tmp_path, "--force")[0] == 0
    assert len(list(tmp_path.iterdir())) == 2 and mine.read_text() != "mine"


def test_a_failure_midway_is_undone(tmp_path, monkeypatch):
    rename = Path.rename

    def fail_on_last(source, target):
        if source.name == "z":
            raise OSError("no room")
        return rename(source, target)

    (tmp_path / "a").write_text("mine")
    monkeypatch.setattr(Path, "rename", fail_on_last)
    with pytest.raises(OSError, match="no room"):
        Generated({"a": "new", "b/c": "new", "z": "new"}).write(tmp_path, force=True)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "mine"}
