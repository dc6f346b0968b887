"""Pooling and linear layers. Nothing is timed: the tests say what each race finds."""

import contextlib
import copy
import gc
import io
import pickle
import re
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import opweld

torch = pytest.importorskip("torch")

from pytorch.samples import assert_same  # noqa: E402
from torch import nn  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.nn.utils import parametrizations, parametrize, prune  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from opweld.torch import _race, _router, accelerate, choices, replaced, restore  # noqa: E402
from opweld.torch._race import Result, race  # noqa: E402

ALL = ["max_pool", "avg_pool", "adaptive_avg_pool", "fully_connected"]


class Referee:
    """Stands in for the clock."""

    def __init__(self):
        self.ours_wins, self.races = True, 0

    def __call__(self, theirs, ours, device):
        self.races += 1
        return Result(2, 1 if self.ours_wins else 3)


@pytest.fixture(autouse=True)
def referee(monkeypatch):
    monkeypatch.setattr(_router, "_choices", {})
    monkeypatch.setattr(_race, "race", referee := Referee())
    torch.manual_seed(0)
    with torch.no_grad():
        yield referee


def network(device="cpu"):
    return (
        nn.Sequential(
            nn.Conv2d(3, 8, 1),
            nn.MaxPool2d(3, 2, 1),
            nn.AvgPool2d(2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(8, 5),
        )
        .to(device)
        .eval()
    )


def pair(original=None, **options):
    original = network() if original is None else original.eval()
    return original, accelerate(copy.deepcopy(original), **options)


def images(batch=2, device="cpu"):
    return torch.randn(batch, 3, 12, 14, generator=torch.Generator().manual_seed(1)).to(device)


def run(model, *inputs):
    """The result and the operators of a call, once the layers have been timed."""
    model(*inputs)
    with torch.autograd.profiler.profile() as profile:
        result = model(*inputs)
    names = [event.name for event in profile.function_events]
    return result, [name.removeprefix("opweld::") for name in names if name.startswith("opweld::")]


def check(original, fast, x, operators):
    result, called = run(fast, x)
    assert_close(result, original(x))
    assert called == operators


LAYERS = [
    (nn.Linear(7, 5), [7]),
    (nn.Linear(33, 9, bias=False), [2, 3, 33]),
    (nn.MaxPool1d(3, 2, 1, dilation=2), [2, 3, 17]),
    (nn.MaxPool2d((2, 3), (1, 3)), [2, 8, 7, 11]),
    (nn.MaxPool2d([2], padding=1, ceil_mode=True), [2, 8, 5, 6]),
    (nn.MaxPool3d(2), [1, 3, 4, 5, 6]),
    (nn.AvgPool1d(3, 2, 1, ceil_mode=True), [2, 3, 4]),
    (nn.AvgPool2d(3, 2, (1, 0), ceil_mode=True), [2, 8, 8, 10]),
    (nn.AvgPool2d(3, 1, 1, count_include_pad=False), [2, 8, 5, 6]),
    (nn.AvgPool3d((1, 2, 3)), [1, 3, 4, 5, 6]),
    (nn.AdaptiveAvgPool1d(3), [2, 3, 5]),
    (nn.AdaptiveAvgPool2d((None, 4)), [2, 8, 5, 7]),
    (nn.AdaptiveAvgPool3d(1), [1, 3, 4, 5, 6]),
]


@pytest.mark.parametrize(("layer", "shape"), LAYERS, ids=str)
def test_each_layer_gives_pytorchs_result(device, layer, shape):
    original, fast = pair(copy.deepcopy(layer).to(device))
    check(original, fast, torch.randn(shape, device=device), list(replaced(fast)[""]))


@pytest.mark.parametrize(("layer", "shape"), LAYERS[1:], ids=str)
def test_results_have_pytorchs_strides(device, layer, shape):
    original, fast = pair(copy.deepcopy(layer).to(device))
    x = torch.randn(shape, device=device)
    last = x.movedim(1, -1).contiguous().movedim(-1, 1)
    for view in (x, last, x.mT.contiguous().mT, last[:, 1:], x[:1].expand_as(x)):
        assert_close(fast(view), original(view))
        assert _router._form(fast(view)) == _router._form(original(view))


@pytest.mark.parametrize(
    ("layer", "make_input"),
    [
        (nn.MaxPool2d(2, return_indices=True), images),
        (nn.AvgPool2d(2, divisor_override=3), images),
        (nn.AdaptiveAvgPool2d((0, 2)), images),
        (nn.MaxPool2d(2), lambda: images()[0]),
        (nn.MaxPool2d(2), lambda: images().long()),
        (nn.MaxPool2d(2), lambda: images(0)),
        (nn.Linear(14, 3).double(), lambda: images().double()),
        (nn.Linear(14, 3), torch.eye(14).to_sparse),
    ],
)
def test_what_no_operator_computes_stays_with_pytorch(layer, make_input):
    original, fast = pair(layer)
    check(original, fast, make_input(), [])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_nested_and_meta_tensors():
    original, fast = pair(nn.Linear(4, 3))
    nested = torch.nested.nested_tensor([torch.randn(2, 4), torch.randn(5, 4)])
    assert_same(fast(nested).unbind(), original(nested).unbind())
    assert fast.to("meta")(torch.empty(2, 4, device="meta")).shape == (2, 3)


def test_mistakes_get_pytorchs_errors():
    fast = accelerate(nn.Linear(4, 3))
    fast(torch.ones(2, 4))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        fast(torch.ones(2, 5))
    with pytest.raises(RuntimeError, match="same dtype"):
        fast.bfloat16()(torch.ones(2, 4))
    with pytest.raises(RuntimeError, match="pad should be at most half"):
        accelerate(nn.MaxPool2d(2, padding=2))(images())


def test_only_what_is_faster_is_replaced(referee):
    original, fast = pair()
    assert list(replaced(fast)) == ["1", "2", "3", "5"] and not choices(fast)
    referee.ours_wins = False
    result, called = run(fast, images(2))
    assert_same(result, original(images(2)))
    assert not called and not replaced(fast)

    referee.ours_wins = True
    check(original, fast, images(9), ALL)
    check(original, fast, images(2), [])
    assert replaced(fast)["5"] == ("fully_connected",)
    assert choices(fast)["5"] == [
        ("fully_connected", (2, 8), torch.float32, torch.device("cpu"), False, 2, 3),
        ("fully_connected", (9, 8), torch.float32, torch.device("cpu"), True, 2, 1),
    ]
    assert "out_features=5, bias=True, opweld: fully_connected" in repr(fast)


def test_layers_that_are_alike_and_sizes_that_are_near_share_one_timing(referee):
    model = accelerate(nn.Sequential(*(nn.Linear(4, 4) for _ in range(3))))
    for rows in range(1, 65):
        model(torch.ones(rows, 4))
    assert referee.races == 7


def test_a_loss_holds_only_for_inputs_like_it(referee):
    original, fast = pair(nn.Linear(4, 4))
    x = torch.randn(4, 4)
    fast(x)
    referee.ours_wins = False
    check(original, fast, x.mT, [])
    check(original, fast, x, ["fully_connected"])
    check(original, fast, x[:1], [])
    referee.ours_wins = True
    assert run(fast.bfloat16(), x[:1].bfloat16())[1] == ["fully_connected"]


def test_a_change_of_threads_is_timed_again(referee):
    _, fast = pair(nn.Linear(14, 4))
    fast(images())
    threads, referee.ours_wins = torch.get_num_threads(), False
    torch.set_num_threads(threads + 1)
    try:
        assert not run(fast, images())[1]
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("microseconds", "wins", "wins_in_graph"),
    [
        ((100, 50), True, True),
        ((1000, 950), False, False),  # within the noise
        ((10, 5), True, False),
        ((30, 8, 50), False, False),  # a faster kernel, but the model may wait for launches
        ((90, 50, 50), False, True),
        ((200, 50, 25), True, True),
    ],
)
def test_the_verdict(microseconds, wins, wins_in_graph):
    result = Result(*(time * 1e-6 for time in microseconds))
    assert (result.is_won(), result.is_won(in_graph=True)) == (wins, wins_in_graph)


def test_a_race_takes_turns(device):
    x, order = torch.ones(8, device=device), []
    result = race(*(lambda i=i: order.append(i) or x + x for i in range(2)), x.device)
    assert len(order) >= 10 and order == [0, 1] * (len(order) // 2)
    assert min(result.theirs, result.ours) > 0 and (result.launch > 0) == x.is_cuda


def test_results_can_be_made_independent_of_timing(referee):
    (original, measured), (_, fixed) = pair(), pair(measure=False)
    assert run(fixed, images())[1] == ALL and referee.races == 0
    measured(images())
    torch.use_deterministic_algorithms(True)
    try:
        check(original, measured, images(), [])
        assert run(fixed, images())[1] == ALL
    finally:
        torch.use_deterministic_algorithms(False)


def test_threads_agree():
    original, fast = pair()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(torch.no_grad()(fast), [images()] * 16))
    assert_same(results, [results[0]] * 16)
    assert_close(results[0], original(images()))


def test_weights_keep_their_names_and_changes_are_followed():
    original, fast = pair()
    assert_same(fast.state_dict(), original.state_dict())
    for change in (
        lambda model: model[5].weight.data.neg_(),
        lambda model: model.load_state_dict({k: v * 2 for k, v in model.state_dict().items()}),
        lambda model: setattr(model[5], "bias", None),
        lambda model: setattr(model[5], "weight", nn.Parameter(torch.eye(8))),
        lambda model: setattr(model[1], "kernel_size", [3, 2]),
        lambda model: model[1].kernel_size.reverse(),
    ):
        before = fast(images())
        change(original), change(fast)
        check(original, fast, images(), ALL)
        assert not torch.equal(before, fast(images()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_can_be_moved_and_cast_afterwards(device, dtype):
    _, fast = pair()
    expected = fast(images())
    result, called = run(fast.to(device, dtype), images().to(device, dtype))
    assert called == ALL and result.dtype == dtype
    assert_close(result.cpu().float(), expected, rtol=0, atol=4 * torch.finfo(dtype).eps)


def test_tied_weights_stay_tied():
    model = nn.Sequential(nn.Embedding(6, 4), nn.Linear(4, 6, bias=False))
    model[1].weight = model[0].weight
    original, fast = pair(model)
    for one in (original, fast):
        one[0].weight.mul_(3)
    check(original, fast, torch.arange(6), ["fully_connected"])


def test_hooks_run_once_a_call():
    original, seen = network(), []
    original[1].register_forward_pre_hook(lambda module, inputs: seen.append(1) or -inputs[0])
    original, fast = pair(original)
    for model in (original, fast):
        model[5].register_forward_hook(lambda module, inputs, output: output + 1)
    fast(images())
    assert seen == [1]
    check(original, fast, images(), ALL)


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
@pytest.mark.parametrize("is_global", [False, True])
def test_hooks_run_where_pytorch_has_won(referee, kind, is_global):
    referee.ours_wins, seen = False, []
    _, fast = pair(nn.Linear(14, 3))
    fast(images())
    owner, name = (nn.modules.module, f"module_{kind}") if is_global else (fast, kind)
    with getattr(owner, f"register_{name}_hook")(lambda *_: seen.append(1)), torch.enable_grad():
        fast(images().requires_grad_()).sum().backward()
    assert seen == [1]


def test_a_later_forward_runs_where_pytorch_has_won(referee):
    referee.ours_wins = False
    original, fast = pair(nn.Linear(14, 3))
    assert_same([fast(images()), fast(input=images()), fast(images())], [original(images())] * 3)
    fast.__class__ = type("Later", (type(fast),), {"forward": lambda self, x: -x})
    assert_same(fast(images()), -images())
    fast.__class__, fast.forward = type(fast).__base__, torch.abs
    assert_same(fast(images()), images().abs())


@pytest.mark.parametrize("wins", [False, True])
def test_computed_weights_are_left_to_pytorch(referee, wins):
    referee.ours_wins = wins
    original, fast = pair(nn.Sequential(*(nn.Linear(14, 14) for _ in range(3))))
    fast(images())
    for model in (original, fast):
        prune.l1_unstructured(model[0], "weight", 0.5)
        parametrizations.weight_norm(model[1])
    check(original, fast, images(), ["fully_connected"] * wins)
    with torch.enable_grad():  # or the weight comes back as a buffer
        parametrize.remove_parametrizations(fast[1], "weight")
    check(original, fast, images(), ["fully_connected"] * 2 * wins)
    assert list(replaced(accelerate(original))) == ["0", "2"]


class Initialised(nn.Linear):
    def reset_parameters(self):
        nn.init.eye_(self.weight), nn.init.ones_(self.bias)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_a_subclass_is_replaced_unless_it_computes_something_else():
    original, fast = pair(nn.Sequential(Initialised(14, 14), Doubled(14, 14), nn.Linear(14, 3)))
    assert isinstance(fast[0], Initialised) and type(fast[1]) is Doubled
    check(original, pickle.loads(pickle.dumps(fast)), images(), ["fully_connected"] * 2)
    original[2].forward = torch.neg
    assert list(replaced(accelerate(original))) == ["0"]


def test_a_layer_can_be_made_from_the_class_of_another():
    wider = type(accelerate(nn.Linear(14, 3)))(14, 6)
    check(restore(copy.deepcopy(wider)), wider, images(), ["fully_connected"])


def test_a_weight_of_a_tensor_subclass_keeps_its_own_linear():
    class Scaled(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, inputs=(), keywords=None):
            result = super().__torch_function__(function, types, inputs, keywords)
            return 2 * result.as_subclass(torch.Tensor) if function is linear else result

    linear = nn.functional.linear
    original, fast = pair(nn.Linear(14, 3))
    fast(images())
    fast.weight = nn.Parameter(fast.weight.as_subclass(Scaled))
    assert_same(fast(images()), 2 * original(images()))


def test_copies_are_independent_and_give_the_same_bits(referee):
    original, fast = pair()
    expected, file = fast(images()), io.BytesIO()
    torch.save(fast, file)
    file.seek(0)
    clones = copy.deepcopy(fast), torch.load(file, weights_only=False)
    fast[5].weight.zero_()
    referee.ours_wins = False
    for clone in clones:
        assert_same(clone(images()), expected)
        check(original, clone, images(), ALL)


def test_a_model_is_freed_without_the_garbage_collector():
    fast = accelerate(network())
    fast(images())
    weight = weakref.ref(fast[5].weight)
    gc.disable()
    try:
        del fast
        assert weight() is None
    finally:
        gc.enable()


def test_restore_gives_the_classes_back():
    original, fast = pair()
    check(original, accelerate(fast), images(), ALL)
    assert restore(fast) is fast and not replaced(fast)
    for before, after in zip(original, fast, strict=True):
        assert type(before) is type(after) and vars(before).keys() == vars(after).keys()


def test_training_is_pytorchs():
    gradients = []
    for model in pair():
        model(images())
        for mode in (model.train, model.eval):
            with torch.enable_grad():
                loss, called = run(mode(), images())
                loss.square().sum().backward()
            assert not called
        gradients.append([parameter.grad for parameter in model.parameters()])
    assert_same(*gradients)
    with torch.enable_grad():
        assert run(model.requires_grad_(False), images())[1] == ALL
        assert not run(model.train(), images())[1]


def test_forward_derivatives_and_vmap_are_pytorchs():
    results = []
    for model in pair():
        model(images())
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(
                model(forward_ad.make_dual(images(), images()))
            ).tangent
        results.append((tangent, torch.vmap(model)(images()[None])))
    assert_same(*results)


def test_autocast(device):
    original, fast = pair(network(device))
    fast(images(device=device))
    with torch.autocast(device, torch.bfloat16):
        check(original, fast, images(device=device), ALL[:3])
    original, fast = pair(nn.AvgPool3d(2))
    x = images(device=device)[None].bfloat16().float()
    with torch.autocast(device, torch.bfloat16):
        assert fast(x.half()).dtype == original(x.half()).dtype


def test_inference_mode_and_a_default_device():
    original, fast = pair()
    with torch.inference_mode(), torch.device("cpu"):
        check(original, fast, images(), ALL)


def test_a_mode_sees_pytorchs_operators():
    from torch.utils.flop_counter import FlopCounterMode

    fast = accelerate(nn.Linear(4, 3))
    fast(torch.ones(2, 4))
    with FlopCounterMode(display=False) as counter:
        fast(torch.ones(2, 4))
    assert counter.get_total_flops() == 2 * 2 * 4 * 3


def test_the_transformers_fast_path_is_still_taken():
    original, fast = pair(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    x = torch.randn(2, 5, 8)
    with torch.autograd.profiler.profile() as profile:
        assert_same(fast(x), original(x))
    names = [event.name for event in profile.function_events]
    assert names.count("aten::_transformer_encoder_layer_fwd") == 2


@pytest.mark.parametrize(
    "capture",
    [
        lambda model: torch.export.export(model, (images(),)).module(),
        lambda model: torch.export.export(model, (images(),), strict=True).module(),
        lambda model: torch.compile(model, backend="eager", fullgraph=True, dynamic=True),
        lambda model: torch.jit.trace(model, images()),
        torch.jit.script,
        torch.fx.symbolic_trace,
    ],
    ids=["export", "strict", "compile", "trace", "script", "fx"],
)
def test_a_captured_graph_has_pytorchs_operators_to_fuse(capture):
    original, fast = pair()
    fast(images())
    with warnings.catch_warnings():
        warnings.simplefilter("error", torch.jit.TracerWarning)
        check(original, capture(fast), images(), [])


def test_layers_of_a_caller_that_is_not_compiled_are_not_compiled_singly():
    original, fast = pair()
    graphs = []

    @torch.compiler.disable(recursive=False)
    def caller(x):
        for layer in fast:
            x = layer(x)
        return x

    compiled = torch.compile(lambda x: caller(x=x), backend=lambda g, _: graphs.append(g) or g)
    assert_close(compiled(images()), original(images()))
    assert not graphs


@pytest.fixture
def graphs(monkeypatch):
    """The code of each graph that Inductor is given. It runs as it is, which saves minutes."""
    seen = []
    torch.compiler.reset()
    monkeypatch.setattr(
        torch._TorchCompileInductorWrapper,
        "__call__",
        lambda self, graph, *_, **__: seen.append(graph.code) or graph.forward,
    )
    return seen


def test_layers_that_stay_pytorchs_keep_their_graph_and_guards(graphs, referee):
    referee.ours_wins, guards = False, []
    for model in pair(nn.Sequential(*network()[:4], nn.Flatten(), nn.Linear(8, 8))):
        torch.compiler.reset()

        def call(x, model=model):
            return model(x)

        torch.compile(call, fullgraph=True)(images())
        (entry,) = torch._dynamo.eval_frame._debug_get_cache_entry_list(call)
        guards.append(str(entry.guard_manager).count("source=L['model']"))
    assert referee.races == 1 and graphs[0] == graphs[1] and guards[0] == guards[1] > 0


def test_a_compiled_model_takes_the_products_that_win(device, graphs):
    sizes = (8, 16), (16, 5), (5, 8), (8, 8)  # Inductor may pad the middle two
    original, fast = pair(nn.Sequential(*(nn.Linear(*n) for n in sizes)).to(device))
    compiled, x = torch.compile(fast, fullgraph=True), torch.randn(3, 8, device=device)
    check(original, compiled, x, ["fully_connected"] * 2)
    assert list(choices(fast)) == ["0", "3"]
    for model in (original, fast):
        model[0].weight.neg_()
        model[3].bias = None
    check(original, compiled, x, ["fully_connected"] * 2)
    check(original, compiled, x[:2], [])  # this graph is for any number of rows


@pytest.mark.parametrize(
    ("options", "context"),
    [
        ({"mode": "max-autotune"}, contextlib.nullcontext),
        ({"options": {"freezing": True}}, contextlib.nullcontext),
        ({"backend": "eager"}, contextlib.nullcontext),
        ({}, torch.enable_grad),
        ({}, lambda: torch.autocast("cpu")),
        ({}, torch.overrides.BaseTorchFunctionMode),
    ],
)
def test_a_compiled_product_stays_pytorchs(graphs, referee, options, context):
    original, fast = pair(nn.Sequential(nn.Linear(8, 8)))
    with context():
        check(original, torch.compile(fast, fullgraph=True, **options), torch.randn(3, 8), [])
    assert referee.races == 0


def test_compiled_layers_with_hooks_and_computed_weights(graphs):
    original, fast = pair(nn.Sequential(*(nn.Linear(8, 8) for _ in range(3))))
    for model in (original, fast):
        model[0].register_forward_hook(lambda module, inputs, output: output + 1)
        parametrizations.weight_norm(model[1])
    compiled = torch.compile(fast, fullgraph=True)
    check(original, compiled, torch.randn(3, 8), ["fully_connected"] * 2)


def test_a_compiled_transform_is_pytorchs(graphs):
    x = torch.randn(3, 8)
    for transform in (torch.vmap, torch.func.jacfwd):
        original, fast = map(transform, pair(nn.Sequential(nn.Linear(8, 8))))
        check(original, torch.compile(fast, fullgraph=True), x, [])


@pytest.mark.parametrize("is_large", [False, True])
def test_a_compiled_model_takes_only_much_overlap_in_large_inputs(
    device, monkeypatch, graphs, is_large
):
    if is_large:
        monkeypatch.setattr("opweld.torch._compiled._LEAST_READS", 1)
    original, fast = pair(nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(5, 1, 2)))
    compiled, x = torch.compile(fast, fullgraph=True), images(device=device)
    for padding in (2, 1):
        original[1].padding = fast[1].padding = padding
        check(original, compiled, x, ["max_pool"] * (device == "cuda" and is_large))
    assert "opweld.max_pool" not in torch.export.export(fast, (x,), strict=True).graph_module.code


@pytest.mark.gpu
@pytest.mark.parametrize("warm", [False, True])
def test_cuda_graphs(referee, warm):
    original, fast = pair(network("cuda"))
    x, graph = images(device="cuda"), torch.cuda.CUDAGraph()
    (fast if warm else original)(x)
    with torch.cuda.graph(graph):
        y = fast(x)
    assert referee.races == 4 * warm
    x.neg_()
    graph.replay()
    assert_close(y, original(x))


def test_a_model_with_nothing_to_replace():
    with pytest.warns(UserWarning, match="nothing to replace in Sequential"):
        accelerate(nn.Sequential(nn.ReLU(), nn.LazyLinear(3), torch.jit.script(nn.Linear(3, 3))))
    for function in (accelerate, restore, replaced, choices):
        with pytest.raises(opweld.Error, match=r"expected a torch\.nn\.Module, got str"):
            function("model")


def test_the_page_runs():
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    exec(re.search(r"```python\n(.*?assert.*?)```", page, re.S)[1], {})
