import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def test_threads_share_operators_over_shapes_and_attributes(features):
    def work(seed):
        # More values of `scale` than the cache of instances holds.
        for step in range(100):
            x = np.arange(1 + (seed * 997 + step * 131) % 5000, dtype=np.float32)
            np.testing.assert_array_equal(features.ops.twice(x[::-1]), 2 * x[::-1])
            scale = seed + step / 128
            y = features.ops.attributes(x[:3], repeats=1, scale=scale)
            np.testing.assert_array_equal(y, x[:3] * scale)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def run_python(features, threads, code):
    prelude = (
        "import os, sys, numpy, opweld\n"
        "twice = opweld.load(sys.argv[1]).ops.twice\n"
        "def work(): print(twice(numpy.ones(1 << 18, 'f4')).sum(dtype=int), flush=True)\n"
    )
    return subprocess.run(
        [sys.executable, "-c", prelude + code, features.path],
        env={**os.environ, "OPWELD_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def test_a_forked_child_gets_threads_of_its_own(features):
    code = """
work()
if os.fork() == 0:
    work()
    print(len(os.listdir("/proc/self/task")), flush=True)
    os._exit(0)
os.wait()
work()
"""
    assert run_python(features, "3", code).stdout.split() == ["524288", "524288", "3", "524288"]


def test_a_bad_thread_count_is_refused(features):
    done = run_python(features, "many", "work()")
    assert 'OPWELD_NUM_THREADS must be from 1 to 1024, got "many"' in done.stderr
