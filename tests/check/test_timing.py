import pytest

from opweld import _driver, timing


def test_sets_overflow_the_cache(device):
    size = 1 << 20
    assert timing.set_count(size, device) * size >= min(2 * timing.cache_bytes(device), 1 << 30)
    assert timing.set_count(1 << 40, device) == 2
    assert timing.set_count(0, device) == timing.MOST_SETS


def test_cpu_calls_take_the_sets_in_turn():
    seen = []
    assert timing.time_cpu(seen.append, sets=3, seconds=0.05) > 0
    assert len(seen) > 1
    assert seen[1:] == [i % 3 for i in range(len(seen) - 1)]


@pytest.mark.gpu
def test_a_graph_holds_a_call_for_every_set():
    torch = pytest.importorskip("torch")
    counts = torch.zeros(5, device="cuda")
    assert timing.time_torch(lambda i: counts[i].add_(1), sets=5) > 0
    assert counts[1] > 0
    assert counts[1:].eq(counts[1]).all()
    assert timing.copy_rate("cuda") > 0
    _driver.synchronize()
