"""Paddle, in eager mode.

Paddle's way to a custom operator slows with each one in the process, so opweld's operators slow the
hand-written one here. `alone_contenders` has its best time, if it runs first in a new process.
"""

import functools
from pathlib import Path

import paddle
from paddle.utils import cpp_extension

import opweld


def alone_contenders():
    source = str(Path(__file__).with_name("paddlepaddle_native.cpp"))
    by_hand = cpp_extension.load("opweld_by_hand", [source], extra_cxx_cflags=["-O3"])
    x = paddle.ones([8])
    return {
        "hand-written C++ operator": functools.partial(by_hand.by_hand_twice, x),
        "built-in add": functools.partial(paddle.add, x, x),
    }


def contenders():
    features = opweld.load(Path(opweld.cmake_prefix()) / "testing" / "libfeatures.so")
    twice = opweld.paddle.register(features).twice
    return {"opweld": functools.partial(twice, paddle.ones([8])), **alone_contenders()}
