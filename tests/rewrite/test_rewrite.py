"""Nothing is timed: a model's time is what a test says of its nodes, with seeded noise."""

import random
from collections import Counter

import numpy as np
import pytest

import opweld

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from opweld.rewrite import engine, search, swaps  # noqa: E402

POOL = "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>"
NETWORK = f"""(float[batch,4,8,8] x) => (float[batch,5] y) {{
    pooled = {POOL}(x)
    mean = GlobalAveragePool(pooled)
    flat = Flatten(mean)
    y = Gemm(flat, w, b)
}}"""
WEIGHTS = {"w": [4, 5], "b": [5]}


def nodes_of(graph):
    return [node for _, node in swaps._nodes(graph)]


def op_types(path):
    return [node.op_type for node in nodes_of(onnx.load(path, load_external_data=False).graph)]


class Clock:
    """By default each of opweld's nodes saves a tenth."""

    def __init__(self):
        self.cost = lambda ours, feed: 0.9 ** ours.total()

    def runner(clock):
        class Runner(engine.Runner):
            def __init__(self, path, *arguments):
                super().__init__(path, *arguments)
                nodes = nodes_of(onnx.load(path, load_external_data=False).graph)
                self.ours = Counter(node.op_type for node in nodes if node.domain == "opweld")

            def seconds(self, feed, runs):
                return clock.cost(self.ours, feed) * 1e-3

        return Runner


@pytest.fixture(autouse=True)
def clock(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(search, "LEAST_SHARE", 0)
    monkeypatch.setattr(engine, "Runner", (clock := Clock()).runner())
    return clock


def save(graph=NETWORK, weights=WEIGHTS, opset=20, path="in.onnx", **options):
    header = f'<ir_version: 9, opset_import: ["": {opset}, "local": 1, "acme": 1]>'
    model, rng = onnx.parser.parse_model(f"{header} g {graph}"), np.random.default_rng(1)
    for name, shape in weights.items():
        if name in {name for node in nodes_of(model.graph) for name in node.input}:
            values = rng.standard_normal(shape, np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path, **options)


def outputs(path, **feed):
    options = onnxruntime.SessionOptions()
    opweld.onnxruntime.register(options)
    return onnxruntime.InferenceSession(path, options).run(None, feed)


def assert_agree(shape, source="in.onnx", target="out.onnx", **more):
    x = np.random.default_rng(2).standard_normal(shape, np.float32)
    for actual, expected in zip(*(outputs(p, x=x, **more) for p in (target, source)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def rewrite(command):
    def run(*options, source="in.onnx", target="out.onnx"):
        status, out, err = command("rewrite", source, "-o", target, *options)
        assert (status, err) == (0, "")
        return out

    return run


@pytest.fixture
def refusal(command, tmp_path):
    def run(*options, source="in.onnx", target="out.onnx"):
        before = contents(tmp_path)
        status, _, err = command("rewrite", source, "-o", target, *options)
        assert status == 2 and contents(tmp_path) == before
        return err

    return run


def test_it_swaps_and_says_what(rewrite, tmp_path):
    save()
    before = (tmp_path / "in.onnx").read_bytes()
    out = rewrite()
    assert op_types("out.onnx") == ["MaxPoolNd", "AdaptiveAvgPool", "Flatten", "FullyConnected"]
    assert "x: float32[1, 4, 8, 8]\n  x: float32[8, 4, 8, 8]\n" in out
    assert "Swapped MaxPool -> MaxPoolNd on float32 [1, 4, 8, 8], at pooled\n  faster: " in out
    assert "Wrote out.onnx, with 3 of opweld's nodes: 1 ms -> 0.729 ms (1.37x); 1 ms" in out
    assert (tmp_path / "in.onnx").read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.onnx", "out.onnx"]
    onnx.checker.check_model("out.onnx")
    assert_agree([3, 4, 8, 8])
    assert "unchanged" in rewrite(source="out.onnx", target="again.onnx")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = MaxPool<kernel_shape=[2,3], dilations=[2,1], ceil_mode=1>(x)", "MaxPoolNd"),
        ('y, i = MaxPool<kernel_shape=[3,2], auto_pad="SAME_LOWER">(x)', "MaxPoolNd"),
        ("m, i = MaxPool<kernel_shape=[2,2]>(x) y = Cast<to=1>(i)", "MaxPool Cast"),
        ('y = MaxPool<kernel_shape=[2,2], strides=[3,3], auto_pad="SAME_UPPER">(x)', "MaxPool"),
        ("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)", "AvgPool"),
        ("y = AveragePool<kernel_shape=[3,3], ceil_mode=1, count_include_pad=1>(x)", "AveragePool"),
        ("a = Constant<value=int64[2]{-1,2}>() y = ReduceMean(x, a)", "Constant AdaptiveAvgPool"),
        ("a = Constant<value=int64[1]{-1}>() y = ReduceMean(x, a)", "Constant ReduceMean"),
        ("y = MatMul(x, w)", "FullyConnected"),
        ("p = MatMul(x, w) s = Add(b, p) y = Gelu(s)", "FullyConnected"),
        ('p = MatMul(x, w) y = Gelu<approximate="tanh">(p)', "FullyConnected Gelu"),
        ("p = MatMul(x, w) s = Add(p, b) y = Mul(p, s)", "FullyConnected Elementwise Elementwise"),
        ("p = MatMul(x, w) y = Add(p, row)", "FullyConnected Elementwise"),
        ("t = Transpose(wt) p = MatMul(x, t) y = Relu(p)", "Transpose FullyConnected"),
        ("t = Transpose<perm=[0,1,3,2]>(x) y = MatMul(x, t)", "Transpose MatMul"),
        ("f = Flatten<axis=3>(x) y = Gemm<transB=1>(f, wt, b)", "Flatten FullyConnected"),
        ("f = Flatten<axis=3>(x) y = Gemm<alpha=2.0>(f, w, b)", "Flatten Gemm"),
        ("f = Flatten<axis=3>(x) y = Gemm(f, w, row)", "Flatten Gemm"),
        ("m = Max(x, four) d = Div(m, four) y = Sub(four, d)", "Elementwise " * 3),
        ("y = Max(x, four, four)", "Max"),
        ("n = Mul(four, four) y = Add(x, n)", "Mul Elementwise"),
        ("g = Less(x, four) e = Xor(g, g) y = Cast<to=1>(e)", "Compare Elementwise Cast"),
        ("d = Cast<to=11>(x) s = Add(d, d) y = Cast<to=1>(s)", "Cast Add Cast"),
        ("s = Shape(x) t = Min(s, s) y = Reshape(x, t)", "Shape Min Reshape"),
    ],
)
def test_patterns(rewrite, body, expected):
    weights = WEIGHTS | {"wt": [5, 4], "row": [1, 5], "four": [4]}
    save(f"(float[2,3,7,4] x) => (y) {{ {body} }}", weights)
    rewrite()
    assert op_types("out.onnx") == expected.split()
    assert_agree([2, 3, 7, 4])


def test_float16(rewrite):
    save(f"(float16[2,4,8,8] x) => (y) {{ p = {POOL}(x) m = GlobalAveragePool(p) y = Sub(p, m) }}")
    rewrite()
    assert op_types("out.onnx") == ["MaxPoolNd", "AdaptiveAvgPool", "Elementwise"]


def test_a_result_that_the_model_returns_is_not_fused_away(rewrite):
    save("(float[2,4] x) => (p, y) { p = MatMul(x, w) y = Relu(p) }")
    rewrite()
    assert op_types("out.onnx") == ["FullyConnected", "Relu"]


def test_the_whole_model_decides(rewrite, clock):
    save()
    clock.cost = lambda ours, feed: 1 + 0.3 * ours["MaxPoolNd"] - 0.2 * ours["FullyConnected"]
    out = rewrite()
    assert op_types("out.onnx") == ["MaxPool", "GlobalAveragePool", "Flatten", "FullyConnected"]
    assert "Kept MaxPool" in out and "  slower: " in out and "  no clear gain: " in out


def test_a_loss_at_one_size_outweighs_a_gain_at_another(rewrite, clock):
    save()
    clock.cost = lambda ours, feed: (0.5 if len(feed["x"]) == 1 else 1.1) ** ours.total()
    assert "unchanged" in rewrite()
    assert "3 of opweld's nodes" in rewrite("--dim", "batch=1", "--force")


def test_nodes_that_take_too_little_time_are_not_tried(rewrite, clock, monkeypatch):
    save()
    monkeypatch.setattr(search, "LEAST_SHARE", 0.01)
    clock.cost = lambda ours, feed: 1e9 * 0.5 ** ours.total()
    assert rewrite().count("not tried: under 1% of the model's time") == 3


def test_small_gains_are_tried_together(rewrite, clock):
    save("(float[2,4] x) => (y) { a = Add(x, x) m = Mul(a, x) y = Sub(m, x) }")
    clock.cost = lambda ours, feed: 1 - 0.01 * ours.total()
    assert "3 of opweld's nodes" in rewrite()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("gain", [1, 0.7])
def test_noise_and_drift_do_not_decide(rewrite, clock, tmp_path, seed, gain):
    noise, speed = random.Random(seed), [1]

    def cost(ours, feed):
        speed[0] *= 0.995
        spike = 5 if noise.random() < 0.1 else 1
        return gain ** ours.total() * speed[0] * spike * noise.lognormvariate(0, 0.1)

    save()
    clock.cost = cost
    out = rewrite()
    if gain == 1:
        assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "in.onnx").read_bytes()
    assert ("unchanged" if gain == 1 else "3 of opweld's nodes") in out


def test_a_lucky_session_does_not_decide(rewrite, clock):
    save(f"(float[1,4,8,8] x) => (y) {{ y = {POOL}(x) }}")
    sessions = []

    def cost(ours, feed):
        sessions.extend([ours] if ours else [])
        return 0.5 if ours and ours is sessions[0] else 1

    clock.cost = cost
    assert "the gain did not hold" in rewrite()
    assert op_types("out.onnx") == ["MaxPool"]


def test_a_swap_that_changes_results_is_refused(rewrite):
    # ONNX Runtime's maximum drops the NaN that the root of a negative number is.
    save(f"(float[1,4,8,8] x) => (y) {{ root = Sqrt(x) y = {POOL}(root) }}")
    assert "output 'y' differs by more than 0.0001 in " in rewrite()
    assert op_types("out.onnx") == ["Sqrt", "MaxPool"]
    np.savez("real.npz", x=np.arange(256, dtype=">f4").reshape(1, 4, 8, 8))
    rewrite("--inputs", "real.npz", "--force")
    assert op_types("out.onnx") == ["Sqrt", "MaxPoolNd"]


def test_the_tolerance(rewrite):
    save("(float[9,4000] x) => (y) { y = MatMul(x, w) }", {"w": [4000, 9]})
    assert "differs by more than 0 " in rewrite("--tolerance", "0")
    assert "1 of opweld's nodes" in rewrite("--force")


def test_only_the_branch_that_ran_is_changed(rewrite):
    save(f"""(float[1,4,8,8] x, bool flag) => (y) {{
        y = If(flag) <
            then_branch = a () => (float[?,?,?,?] r) {{
                p = {POOL}(x) q = MatMul(p, w) r = Add(q, b)
            }},
            else_branch = b () => (float[?,?,?,?] r) {{ r = {POOL}(x) }}
        >
    }}""")
    np.savez("real.npz", x=np.ones((1, 4, 8, 8), np.float32), flag=True)
    rewrite("--inputs", "real.npz")
    assert op_types("out.onnx") == ["If", "MaxPoolNd", "FullyConnected", "MaxPool"]
    for flag in (True, False):
        assert_agree([1, 4, 8, 8], flag=np.array(flag))


def test_loops_and_functions(rewrite):
    save("""(float[2,4] x) => (y) {
        three = Constant<value=int64{3}>()
        y = Loop(three, "", x) <body = b (int64 i, bool go, float[2,4] v) => (bool on, u) {
            on = Identity(go)
            u = local.Square(v)
        }>
    }
    <domain: "local", opset_import: ["": 20]> Square (a) => (b) { b = Mul(a, a) }""")
    rewrite()
    assert op_types("out.onnx") == ["Constant", "Loop", "Identity", "Elementwise"]
    assert_agree([2, 4])


def test_outputs_that_are_sequences(rewrite):
    save("(float[2,4] x) => (y) { a = Add(x, x) y = SequenceConstruct(a, x) }")
    assert "1 of opweld's nodes" in rewrite()


def test_a_model_with_custom_nodes(rewrite, refusal, row_mean):
    save("(float[2,4] x) => (y) { a = Add(x, x) y = acme.RowMean(a) }")
    assert "ONNX Runtime cannot load in.onnx" in refusal()
    rewrite("--library", row_mean.path)
    assert op_types("out.onnx") == ["Elementwise", "RowMean"]


EXTERNAL = {"save_as_external_data": True, "size_threshold": 0}


@pytest.mark.parametrize("one_file", [True, False])
@pytest.mark.parametrize("gain", [0.5, 1])
def test_external_data_goes_with_the_output(rewrite, clock, tmp_path, one_file, gain):
    (tmp_path / "a").mkdir()
    save(path="a/in.onnx", location="weights", all_tensors_to_one_file=one_file, **EXTERNAL)
    save()
    before, clock.cost = contents(tmp_path / "a"), lambda ours, feed: gain ** ours.total()
    out = rewrite(source="a/in.onnx", target="new/b/out.onnx")
    assert "Wrote new/b/out.onnx and new/b/out.onnx.data" in out
    assert contents(tmp_path / "a") == before
    (tmp_path / "a").rename("gone")
    assert_agree([2, 4, 8, 8], target="new/b/out.onnx")
    onnx.checker.check_model(onnx.load("new/b/out.onnx"))


def test_a_model_in_hugging_faces_cache(rewrite, tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    save(path="blobs/1", location="weights", **EXTERNAL)
    (tmp_path / "blobs/weights").rename("blobs/2")
    (tmp_path / "snapshot/in.onnx").symlink_to("../blobs/1")
    (tmp_path / "snapshot/weights").symlink_to("../blobs/2")
    rewrite(source="snapshot/in.onnx")
    assert_agree([2, 4, 8, 8], source="snapshot/in.onnx")


def test_external_data_that_is_missing_or_elsewhere(refusal, tmp_path):
    (tmp_path / "a").mkdir()
    save(path="a/in.onnx", location="weights", **EXTERNAL)
    (tmp_path / "a/weights").rename("weights")
    assert "a/weights, which is missing" in refusal(source="a/in.onnx")
    (tmp_path / "a/weights").symlink_to("../weights")
    assert "must be in the model's folder" in refusal(source="a/in.onnx")


def test_no_input_is_ever_overwritten(rewrite, refusal, tmp_path):
    save(location="old.onnx.data", **EXTERNAL)
    (tmp_path / "link.onnx").symlink_to("in.onnx")
    (tmp_path / "hard.onnx").hardlink_to("in.onnx")
    for target in (
        "in.onnx",
        "./link.onnx",
        "hard.onnx",
        "old.onnx",
        "old.onnx.data",
        "no/../in.onnx",
    ):
        assert "is an input, and is never overwritten" in refusal("--force", target=target)
    rewrite()
    assert "exists; --force overwrites it" in refusal()
    for folder in (".", "..", "/"):
        assert "it is a folder" in refusal("--force", target=folder)


def test_an_interruption_leaves_what_was_there(command, clock, tmp_path):
    def interrupt(ours, feed):
        raise KeyboardInterrupt

    save(location="weights", **EXTERNAL)
    (tmp_path / "out.onnx").write_text("earlier")
    before, clock.cost = contents(tmp_path), interrupt
    assert command("rewrite", "in.onnx", "-o", "out.onnx", "--force")[0] == 130
    assert contents(tmp_path) == before


def test_dynamic_dimensions(rewrite, refusal):
    save(f"(float[batch,4,height,?] x) => (y) {{ y = {POOL}(x) }}")
    assert "give --dim height=N --dim x:3=N, or --inputs" in refusal()
    assert "no dynamic dimension 'h'; it has 'batch', 'height', 'x:3'" in refusal("--dim", "h=2")
    assert "may have up to" in refusal("--dim=height=999999", "--dim=x:3=999999")
    assert "up to 16 combinations" in refusal("--dim=height=1,2,3", "--dim=x:3=1,2,3")
    out = rewrite("--dim", "height=5, 9", "--dim=height=5", "--dim=x:3=6", "--dim", "batch=2")
    assert "x: float32[2, 4, 5, 6]\n  x: float32[2, 4, 9, 6]\nSwapped" in out
    assert_agree([3, 4, 20, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--dim batch", "--dim must be like batch=1,8"),
        ("--dim batch=0", "with sizes from 1"),
        ("--threads -1", "--threads must be from 0"),
        ("--tolerance nan", "--tolerance must be 0 or more"),
        ("--provider Abacus", "CPUExecutionProvider, got 'Abacus'"),
        ("--inputs in.onnx", "expected arrays from numpy.savez"),
        ("--inputs absent.npz", "No such file"),
        ("--inputs wrong.npz", "cannot run the model on x: float64[2]"),
    ],
)
def test_bad_options(refusal, options, message):
    save()
    np.savez("wrong.npz", x=np.ones(2))
    assert message in refusal(*options.split())


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(string[2] x) => (y) { y = Identity(x) }", "input 'x' of type string; give --inputs"),
        ("(float[] x) => (y) { y = Abs(x) }", "input 'x' of unknown rank"),
        ("(float[9] x) => (y) { z = Sub(x, x) y = Div(z, z) }", "no finite result to compare"),
        ("(float[9] x) => (y) { y = RandomNormalLike(x) }", "does not agree with itself"),
    ],
)
def test_models_that_cannot_be_judged(refusal, graph, message):
    save(graph)
    assert message in refusal()


def test_files_that_are_no_model(refusal, tmp_path):
    save()
    whole = (tmp_path / "in.onnx").read_bytes()
    for content in (b"", whole[:99], b"version https://git-lfs.github.com/spec/v1\n"):
        (tmp_path / "in.onnx").write_bytes(content)
        assert "expected an ONNX model, and in.onnx" in refusal()


def test_with_the_real_clock(rewrite, monkeypatch, tmp_path):
    """Whatever it decides, the results agree."""
    monkeypatch.undo()
    monkeypatch.chdir(tmp_path)
    save(f"(float[1,4,8,8] x) => (y) {{ y = {POOL}(x) }}")
    assert "Wrote out.onnx" in rewrite("--threads", "1")
    assert_agree([1, 4, 8, 8])
