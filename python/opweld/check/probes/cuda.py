"""Probes of how a kernel is launched."""

from __future__ import annotations

import opweld
from opweld import _driver
from opweld.check.frame import NAN_BYTE, Setting
from opweld.check.outcome import Fault
from opweld.check.rig import Rig

_DELAY_SECONDS = 0.03


def side_stream(rig: Rig) -> None:
    """The inputs arrive late on the stream, and undo whatever ran on another one before them."""
    rig.announce("the stream is still busy with earlier work", rig.sample.inputs)
    frame, arriving = (rig.native.frame(rig.sample.inputs, _dirty()) for _ in range(2))
    stream = _driver.Stream()
    stream.delay(_DELAY_SECONDS)
    stream.copy(frame.address, arriving.address, frame.image.size)
    frame.launch(stream.handle)
    _driver.synchronize()
    try:
        rig.judge(rig.sample, frame.finish())
    except Fault as fault:
        raise Fault("wrong-stream", f"some work did not wait for its turn: {fault}") from None


def graph(rig: Rig) -> None:
    other = rig.sample.redrawn(salt=1)
    frame = rig.native.frame(rig.sample.inputs, _dirty())
    replays = [(other, rig.native.frame(other.inputs, _dirty()).image), (rig.sample, frame.image)]
    stream = _driver.Stream()
    rig.call(rig.sample.inputs)  # engines also make one ordinary call first
    rig.announce("the call is being captured", rig.sample.inputs)
    try:
        captured = _driver.Graph(stream, lambda: frame.launch(stream.handle))
    except (opweld.Error, RuntimeError) as error:
        raise Fault("not-capturable", str(error)) from None
    for sample, image in replays:
        rig.announce("the graph is replayed on new inputs", sample.inputs)
        frame.reset(image)
        captured.launch()
        try:
            rig.judge(sample, frame.finish(stream.handle))
        except Fault as fault:
            raise Fault("not-capturable", f"the replay differs from a call: {fault}") from None


def _dirty() -> Setting:
    # A memset of the workspace on the wrong stream would go unseen in a clean one.
    return Setting(workspace=NAN_BYTE)
