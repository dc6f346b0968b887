"""What only the safety runtime has. The other files run in both runtimes."""

import ctypes
import subprocess
import sys
from dataclasses import replace

import pytest
from trt.harness import (
    TESTING,
    Memory,
    assert_same,
    define,
    deploy,
    execute,
    like,
    needs_cuda_kernels,
    ramp,
)

from opweld.tensorrt.host import CHANNELS_LAST, Creator, Refusal, Tensor

RUNTIME_ONLY = TESTING / "libplugins_safety_runtime.so"
ENTRY_POINTS = {"getCreators", "getSafetyPluginCreator", "getPluginChecker", "RegisterCustomOps"}
ARRAYS = [ramp(2, 3), ramp(2)]


def exported(path):
    library = ctypes.CDLL(str(path))
    return {name for name in ENTRY_POINTS if hasattr(library, name)}


@pytest.fixture
def engine(plugins):
    return define(plugins.ops.subtract_along, safety=True, axis=0).build(like(*ARRAYS))


def test_the_runtime_only_file_has_no_build_half(plugins, engine):
    assert exported(plugins.path) == ENTRY_POINTS
    assert exported(RUNTIME_ONLY) == {"getSafetyPluginCreator"}
    assert b"PLUGIN_V3ONE_SAFE_BUILD" in plugins.path.read_bytes()
    assert b"PLUGIN_V3ONE_SAFE_BUILD" not in RUNTIME_ONLY.read_bytes()
    with pytest.raises(
        Refusal, match=r"SubtractAlong: .* safety runtime only, and got the build phase"
    ) as caught:
        Creator(RUNTIME_ONLY, engine.identity, safety=True).define()
    assert caught.value.channel == "recorder"


def test_the_runtime_only_file_checks_the_state(plugins, engine):
    creator = Creator(RUNTIME_ONLY, engine.identity, safety=True)
    state, inputs = engine.saved
    with pytest.raises(Refusal, match="SubtractAlong: the saved state is damaged"):
        creator.load(replace(engine, saved=(state._replace(data=state.data[:-1]), inputs)))
    needs_cuda_kernels(plugins)
    with pytest.raises(Refusal, match="lacks a capability"):
        creator.load(engine).infer(engine.inputs)


@pytest.mark.gpu
def test_the_runtime_only_file_runs_what_the_other_built(plugins):
    engine = define(plugins.ops.subtract_along, "cuda", True, axis=0).build(like(*ARRAYS))
    context = Creator(RUNTIME_ONLY, engine.identity, safety=True).load(engine).attach()
    assert_same(execute(context, engine, ARRAYS, "cuda"), ARRAYS[0] - ARRAYS[1][:, None])


def test_opweld_build_makes_a_runtime_only_file(tmp_path, pytestconfig):
    source = pytestconfig.rootpath / "examples" / "row_mean" / "row_mean.cpp"
    command = [sys.executable, "-m", "opweld", "build", "--safety-runtime-only", "-o", tmp_path]
    subprocess.run([*command, source], check=True)
    built = tmp_path / "librow_mean_safety_runtime.so"
    assert exported(built) == {"getSafetyPluginCreator"}
    assert subprocess.run([*command, built], check=False).returncode == 2


def test_a_size_that_depends_on_the_data_is_refused(features):
    with pytest.raises(Refusal, match="Positives: the size of output 'values' depends on the data"):
        define(features.ops.positives, safety=True)


def test_an_unconfigured_plugin_does_not_run(plugins, engine):
    with pytest.raises(Refusal, match="expected a plugin that the builder has configured"):
        execute(define(plugins.ops.subtract_along, safety=True), engine, ARRAYS, "cpu")


X, Y = like(*ARRAYS)
WRONG = {
    "rank": ([replace(X, shape=(6,)), Y], [X]),
    "type": ([X, replace(Y, dtype="int32")], [X]),
    "layout": ([replace(X, format=CHANNELS_LAST), Y], [X]),
    "output type": ([X, Y], [replace(X, dtype="float16")]),
    "output shape": ([X, Y], [replace(X, shape=(1, 3))]),
    "output layout": ([X, Y], [replace(X, format=CHANNELS_LAST)]),
    "extent": ([X, Tensor("float32", (3,))], [X]),
}


@pytest.mark.parametrize("wrong", WRONG)
def test_enqueue_writes_nothing_for_a_wrong_descriptor(plugins, device, wrong):
    context, _ = deploy(plugins.ops.subtract_along, [X, Y], device, True, axis=0)
    with Memory(device) as memory:
        output = memory.dirty(24)
        context.bind(WRONG[wrong], [memory.place(bytes(24))] * 2, [output])
        with pytest.raises(Refusal, match="SubtractAlong: ") as caught:
            context.run()
        assert caught.value.channel == "recorder"
        assert (memory.read(output, 24) == 0xFF).all()


@pytest.mark.parametrize("copy", ["cpu", "cuda"], ids=["the host's", "the file's"])
def test_the_checker(plugins, engine, copy):
    if copy == "cuda":
        needs_cuda_kernels(plugins)
    creator = Creator.of(plugins.ops.subtract_along, device=copy, safety=True)
    creator.validate(engine.saved, [X, Y], [X])
    for tensors in [*WRONG.values(), ([X], [X]), ([X, Y], [X, X])]:
        with pytest.raises(Refusal, match="SubtractAlong: "):
            creator.validate(engine.saved, *tensors)
    with pytest.raises(Refusal, match="'opweld_inputs' is missing"):
        creator.validate(engine.saved[:1], [X, Y], [X])


def test_the_checker_needs_no_gpu_for_weights(features):
    needs_cuda_kernels(features)
    engine = define(features.ops.project, safety=True, w=ramp(3, 4)).build([X])
    creator = Creator.of(features.ops.project, safety=True)
    creator.validate(engine.saved, [X], like(ramp(2, 4)))
    with pytest.raises(Refusal, match="output 'y' must have the shape"):
        creator.validate(engine.saved, [X], like(ramp(2, 5)))


def test_a_checker_is_found_by_name_and_version(features):
    find = ctypes.CDLL(str(features.path)).getPluginChecker
    find.restype = ctypes.c_void_p
    assert all(map(find, [b"RunningSumNd2", b"features::RunningSumNd2"]))
    assert not any(map(find, [b"RunningSumNd1", b"RunningSumNd", b"other::Twice1", b"", None]))


COUNT_ALLOCATIONS = """
    import ctypes, sys
    import opweld
    from opweld.tensorrt._calls import function
    from trt.harness import TESTING, Memory, Tensor, deploy, like, ramp

    def count(context, inputs, outputs):
        blocks = [[memory.place(bytes(4096)) for _ in side] for side in (inputs, outputs)]
        context.bind((inputs, outputs), *blocks, memory.dirty(65536))
        succeeded = ctypes.c_bool()
        counter = ctypes.CDLL(None).allocations_in
        count = counter(function("run"), context.handle, ctypes.byref(succeeded))
        return succeeded.value, count

    ops, device = opweld.load(TESTING / "libfeatures.so").ops, sys.argv[1]
    memory = Memory(device)
    cases = [(ops.running_sum, {}), (ops.nested, {}), (ops.project, {"w": ramp(3, 4)})]
    for operator, keywords in cases:
        profile = [Tensor("float32", (9, 3), low=(1, 3))]
        # CUDA may allocate when it first loads a kernel; another instance makes it do that.
        for is_counted in [False, True] if device == "cuda" else [True]:
            context, engine = deploy(operator, profile, device, True, **keywords)
            for rows in 9, 1, 9:
                result = count(context, like(ramp(rows, 3)), engine.outputs([(rows, 3)]))
                assert result == (True, 0) or not is_counted, (operator, rows, result)
    y = like(ramp(9, 4))
    assert count(context, like(ramp(27)), y) == (False, 0)
    assert count(context, like(ramp(9, 3, dtype="int8")), y) == (False, 0)
    # The core words its own refusals on the heap, which shows that the counter counts.
    succeeded, allocations = count(context, like(ramp(9, 2)), y)
    assert not succeeded and allocations > 0
"""


def test_running_allocates_nothing_even_the_first_time(device, new_process):
    new_process(COUNT_ALLOCATIONS, device, LD_PRELOAD=str(TESTING / "libcount_allocations.so"))
