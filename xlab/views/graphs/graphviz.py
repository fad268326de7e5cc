"""Starting, asking and stopping the process in which Graphviz runs. Its other end is `worker.py`."""

import atexit
import json
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from xlab.errors import UnsupportedError

TIME_LIMIT_S = 10


class Worker:
    """The Graphviz process. It starts on first use, and again after it crashed or ran out of time."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def start(self) -> "subprocess.Popen[str]":
        if self._process is None:
            command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
            )
        return self._process

    def ask(self, dot: str) -> dict[str, Any]:
        with self._lock:
            process, answer = self.start(), ""
            assert process.stdin is not None and process.stdout is not None
            timer = threading.Timer(TIME_LIMIT_S, process.kill)
            timer.start()
            try:
                print(dot, file=process.stdin, flush=True)
                answer = process.stdout.readline()
            except BrokenPipeError:
                pass
            finally:
                timer.cancel()
                if not answer:  # also after an interrupt, whose late answer would go to the next question
                    self._stop()
        if not answer:
            raise UnsupportedError(
                f"Graphviz failed on this graph, or took over {TIME_LIMIT_S} s to lay it out"
            )
        if "cannot_load" in (laid_out := json.loads(answer)):
            self._stop()
            raise UnsupportedError(
                f"graphs are laid out by pygraphviz, which cannot be loaded: {laid_out['cannot_load']}. On a "
                "minimal Debian or Ubuntu it needs `apt install libglib2.0-0 libxrender1 libxext6 libexpat1`."
            )
        return laid_out

    def _stop(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            process.kill()
            process.communicate()


WORKER = Worker()
