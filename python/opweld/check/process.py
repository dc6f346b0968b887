"""Starts worker processes, and turns their deaths and silences into findings.

A worker is forked from a helper that has imported NumPy and nothing of the library under test, so a
clean process costs milliseconds.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection
from typing import Any

from opweld.check.against import may_import_torch
from opweld.check.options import Options
from opweld.check.trial import Finding, Stage
from opweld.check.worker import Worker

_START = (
    "import json, os, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from opweld.check.process import fork_workers; "
    "fork_workers(int(sys.argv[2])); os._exit(0)"
)
_FORK, _FORK_WITH_TORCH, _END = b"f", b"t", b"e"
_SECONDS_TO_START = 300
_STATUS = struct.Struct("i")
_SHOWN_LINES = 5
_DEFAULTS = {
    "OPWELD_NUM_THREADS": "3",  # they divide a loop unevenly, even on one core
    # Keeping freed memory spares the page faults of every trial's tensors.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
_SIGNALS = {
    signal.SIGSEGV: "a bad address",
    signal.SIGBUS: "a bad address",
    signal.SIGFPE: "an integer division by zero",
    signal.SIGILL: "an illegal instruction",
    signal.SIGABRT: "an abort or a failed assertion",
    signal.SIGKILL: "most often, too little memory",
}


class Process:
    """One worker at a time. After any end, the next request starts another."""

    def __init__(self, library: str, options: Options) -> None:
        self._library, self._options = library, options
        self._connection: Connection | None = None
        self._engine = ""
        self.is_fresh = True  # no trial has run in this worker
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - `close` does
        self._control, theirs = socket.socketpair()
        # BLAS's threads would not survive a fork.
        environment = {**_DEFAULTS, **os.environ, "OPENBLAS_NUM_THREADS": "1"}
        with theirs:
            self._helper = subprocess.Popen(
                [sys.executable, "-c", _START, json.dumps(sys.path), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,  # Ctrl-C is for the runner
            )

    def ask(self, engine: str, *request: object, timeout: float | None = None) -> Any:
        """What the Worker's method returns; or a Skipped, or a Finding."""
        if engine != self._engine:
            self.restart()
        connection = self._connection or self._start(engine)
        self.is_fresh &= request[0] != "attempt"
        self._output.seek(0)  # the worker shares this position
        self._output.truncate()
        stage, seconds = Stage(), float(_SECONDS_TO_START)
        try:
            connection.send(request)
            while connection.poll(seconds):
                message = connection.recv()
                if not isinstance(message, Stage):
                    return message
                stage, seconds = message, message.patience * (timeout or self._options.timeout)
        except (EOFError, ConnectionError):
            return Finding("crash", _describe_end(self.restart()) + self._last_words(), stage)
        self.restart()
        return Finding("hang", f"it had not returned after {seconds:g} s", stage)

    def restart(self) -> int:
        """End the worker. Returns its exit code, or minus the signal that ended it."""
        self.is_fresh = True
        if self._connection is None:
            return 0
        self._connection.close()
        self._connection = None
        with contextlib.suppress(ConnectionError, struct.error):
            self._control.sendall(_END)
            return int(_STATUS.unpack(self._control.recv(_STATUS.size, socket.MSG_WAITALL))[0])
        raise OSError(f"the worker process could not start{self._last_words()}")

    def interrupt(self) -> None:
        """From any thread: end the worker for good, which makes `ask` raise OSError."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.interrupt()
        try:
            self._helper.wait(1)
        except subprocess.TimeoutExpired:  # it is still importing, and has no worker yet
            os.killpg(self._helper.pid, signal.SIGKILL)
            self._helper.wait()
        for held in (self._control, self._output, self._connection):
            if held is not None:
                held.close()

    def _start(self, engine: str) -> Connection:
        ours, theirs = socket.socketpair()
        self._engine, self._connection = engine, Connection(ours.detach())
        against = self._options.against
        needs_torch = engine == "torch" or (against and may_import_torch(against))
        order = _FORK_WITH_TORCH if needs_torch else _FORK
        with theirs:
            socket.send_fds(self._control, [order], [theirs.fileno()])
        self._connection.send((self._library, engine, self._options))
        return self._connection

    def _last_words(self) -> str:
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return "".join(f"\n| {line}" for line in lines[-_SHOWN_LINES:])


def fork_workers(descriptor: int) -> None:
    """The helper. It ends its worker when told to, and when the runner is gone."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    control = socket.socket(fileno=descriptor)
    while True:
        order, descriptors, *_ = socket.recv_fds(control, 1, 1)
        if not descriptors:
            return
        if order == _FORK_WITH_TORCH:
            # It takes seconds to load and, unlike the other engines, survives a fork.
            with contextlib.suppress(Exception):  # the worker reports it
                importlib.import_module("torch")
        child = os.fork()
        if child == 0:
            try:
                control.close()
                connection = Connection(descriptors[0])
                Worker(connection, *connection.recv()).serve()
            finally:
                os._exit(1)
        os.close(descriptors[0])
        try:
            told = control.recv(1)
        finally:
            os.kill(child, signal.SIGKILL)
            status = os.waitpid(child, 0)[1]
        if told:
            control.sendall(_STATUS.pack(os.waitstatus_to_exitcode(status)))


def _describe_end(code: int) -> str:
    if code >= 0:
        return f"the process exited with status {code}"
    for number, meaning in _SIGNALS.items():
        if number == -code:
            return f"the process died of {number.name}: {meaning}"
    return f"the process died of signal {-code}"
