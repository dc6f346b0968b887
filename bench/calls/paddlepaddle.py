"""Paddle, in eager mode."""

import functools
from pathlib import Path

import paddle
from paddle.utils import cpp_extension

import opweld
import opweld.paddle


def contenders():
    features = opweld.load(Path(opweld.cmake_prefix()) / "testing" / "libfeatures.so")
    source = str(Path(__file__).with_name("paddlepaddle_native.cpp"))
    by_hand = cpp_extension.load("opweld_by_hand", [source], extra_cxx_cflags=["-O3"])
    x = paddle.ones([8])
    return {
        "opweld": functools.partial(opweld.paddle.register(features).twice, x),
        "hand-written C++ operator": functools.partial(by_hand.by_hand_twice, x),
        "built-in add": functools.partial(paddle.add, x, x),
    }
