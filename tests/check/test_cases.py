"""The text of a case, and the drawing of cases."""

import pytest

import opweld
from opweld.check import check, data
from opweld.check.case import parse
from opweld.check.draw import Drawer


def drawer(library, name, seed=0):
    return Drawer(library.operator(name), ["cpu"], seed)


def test_every_drawn_case_survives_its_text(features):
    for operator in features.ops:
        source = drawer(features, operator.schema.name)
        for drawn in source.everything(draws=8):
            assert source.given(drawn.case.text(operator.schema))[0].case == drawn.case


def test_the_seed_decides_the_cases(features):
    first, again, other = (drawer(features, "Project", s).everything(8) for s in (1, 1, 2))
    assert first == again
    assert [d.case.sizes for d in first] != [d.case.sizes for d in other]


def test_constants_are_bound_once_for_all_the_kernels(monkeypatch):
    """On a shared GPU, a copy for each kernel made drawing outlast its timeout."""
    source = drawer(opweld.builtin(), "FullyConnected")
    case = source.given("...=[2] w0=32 w1=32 weight:constant")[0].case
    bind, copies = opweld.Operator.bind, []

    def counted(operator, *device, **keywords):
        copies.extend(name for name in keywords if name == "weight")
        return bind(operator, *device, **keywords)

    monkeypatch.setattr(opweld.Operator, "bind", counted)
    assert source.assess(case, "cases").kernels
    assert copies == ["weight"]


def test_every_type_size_attribute_and_option_is_varied(features):
    project = [d.case for d in drawer(features, "Project").everything(draws=0)]
    assert {case.types[0] for case in project} == {"float32", "float16"}
    for name in ("k", "n"):
        assert {0, 1, 3, 4099} <= {case.sizes[name] for case in project}
    assert {len(case.sizes["..."]) for case in project} == {0, 1, 2, 3}
    assert any(case.types[2] is None for case in project)
    assert any(case.constants == ("w",) for case in project)

    cases = [d.case.attributes for d in drawer(features, "Attributes").everything(draws=0)]
    assert set().union(*cases) == {"repeats", "scale", "reverse", "mode", "offsets", "gains"}
    assert {case.get("mode") for case in cases} == {None, "negate", "square"}


def test_every_kind_of_value_can_be_written(features):
    text = 'n=3 repeats=2 reverse=true mode=square label="a; b" offsets=[1, -2] scale=1e-3;; n=4'
    first, second = parse(text, features.operator("Attributes").schema)
    assert first.attributes == {
        "repeats": 2,
        "reverse": True,
        "mode": "square",
        "label": "a; b",
        "offsets": (1, -2),
        "scale": 0.001,
    }
    assert (first.sizes, second.sizes) == ({"n": 3}, {"n": 4})


def test_a_case_may_be_spelt_as_in_python(features):
    (one,) = parse(
        "reverse=True scale=.5 offsets=(1, 2) label=true", features.ops.attributes.schema
    )
    assert one.attributes == {"reverse": True, "scale": 0.5, "offsets": (1, 2), "label": "true"}
    (other,) = parse("...=(2, 3) x:bf16", features.ops.running_sum.schema)
    assert (other.sizes, other.types) == ({"...": (2, 3)}, {"x": "bfloat16"})


def test_a_written_case_runs_in_each_type_unless_it_names_one(features):
    source = drawer(features, "RunningSum")
    assert [d.case.types for d in source.given("...=[65]")] == [("float32",), ("bfloat16",)]
    (only,) = source.given("...=[2,65] n=7 x:bfloat16")
    assert (only.case.sizes, only.case.types) == ({"...": (2, 65), "n": 7}, ("bfloat16",))


def test_a_case_can_be_channels_last_in_every_probe(features):
    case = "...a=[2,3,4,5] ...b=[3,1,5] a:float32 a:channels_last"
    (drawn,) = drawer(features, "Exceeds").given(case)
    a, _ = data.draw_inputs(features.operator("Exceeds"), drawn.case)
    assert (
        [step // 4 for step in a.strides] == data.channels_last_strides(a.shape) == [60, 1, 15, 3]
    )
    report = check(features, ops="Exceeds", cases=case, engines=["native", "onnxruntime"])
    assert report.ok, report


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("q=3", "no size or attribute 'q'; there are n, m, steps"),
        ("n=0", "must satisfy n > 0"),
        ("n=-1", "expected an attribute, or a size"),
        ("n=[2]", "expected an attribute, or a size"),
        ("...=3", "expected a list of sizes"),
        ("steps=[9]", "must be from 1 to 4"),
        ("x:int8", "expected float32 or float16"),
        ("x:none", "expected float32 or float16"),
        ("y:float32", "the name of an input: x, index"),
        ("x:float16 index:int64", "no variant has these types"),
        ("n 3", "a case is like"),
        ("n=99999999999", "may have up to 268,435,456 elements"),
    ],
)
def test_a_bad_case_is_refused_by_name(features, text, message):
    with pytest.raises(opweld.Error, match=r"^Pick: ") as refusal:
        drawer(features, "Pick").given(text)
    assert message in str(refusal.value)
