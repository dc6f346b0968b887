"""The tape, run in Python as the engines' adapters run it, agrees with the core's reshape."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opweld
from opweld.tape import Arithmetic, Tape

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
any_shape = st.lists(st.integers(0, 3), max_size=3).map(tuple)
ATTRIBUTES = {
    "attributes": st.fixed_dictionaries({"repeats": st.integers(1, 8)}),
    "pick": st.fixed_dictionaries({"steps": st.lists(st.integers(1, 4), min_size=1, max_size=2)}),
}
NAMES = ["attributes", "exceeds", "nested", "pick", "positives", "project", "running_sum"]


def outcome(function):
    try:
        return function()
    except opweld.Error:
        return "refused"


def plan(operator, instance, shapes):
    types = operator.schema.variants[0].inputs
    return instance.plan([(kind, shape, None) for kind, shape in zip(types, shapes, strict=True)])


def draw_instance(data, operator):
    return operator.bind(**data.draw(ATTRIBUTES.get(operator.__name__, st.just({}))))


@pytest.mark.parametrize("name", NAMES)
@seeded
@given(data=st.data())
def test_the_tape_gives_what_reshape_gives(features, name, data):
    operator = features.operator(name)
    instance = draw_instance(data, operator)
    shapes = instance.propose(lambda _: data.draw(st.integers(0, 3)))
    if data.draw(st.booleans()):
        shapes[data.draw(st.integers(0, len(shapes) - 1))] = data.draw(any_shape)
    by_tape = outcome(lambda: Tape.trace(instance, shapes).evaluate(name, shapes, Arithmetic()))
    assert by_tape == outcome(lambda: plan(operator, instance, shapes).shapes)


@seeded
@given(a=any_shape, b=any_shape, data=st.data())
def test_bounds_hold_every_shape_in_their_range(features, a, b, data):
    def moved(shape, by):
        return tuple(max(0, extent + by * data.draw(st.integers(0, 2))) for extent in shape)

    for name, shapes in (("exceeds", [a, b]), ("nested", [a])):
        operator = features.operator(name)
        exact = outcome(lambda: plan(operator, operator.bind(), shapes))  # noqa: B023
        if exact == "refused":
            continue
        ends = ([moved(shape, by) for shape in shapes] for by in (-1, 1))
        low, high, workspace = operator.bind().bound(*ends)
        assert exact.workspace_bytes <= workspace
        for least, extent, most in zip(low[0], exact.shapes[0], high[0], strict=True):
            assert least <= extent <= most


def test_a_refusal_names_the_rule_and_the_shapes(features):
    shapes = [(2, 3), (5, 4), None]
    tape = Tape.trace(features.ops.project.bind(), shapes)
    with pytest.raises(opweld.Error, match=r"Project: input 'w' .* expected 3, got 5 .*\[5, 4\]"):
        tape.evaluate("Project", shapes, Arithmetic())
