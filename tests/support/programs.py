"""The life of a server that scripts/with-services.sh installs: its folder, its port and its process."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.servers import free_port, wait_until

_START_SECONDS = 120


class Program:
    """Runs for a `with` block. A subclass has `_start`, which calls `_serve`, and `_answers`."""

    home_variable: str
    stop_signal = signal.SIGKILL

    def __init__(self):
        home = os.environ.get(self.home_variable)
        assert home, f"set {self.home_variable}, or run `make test-services`"
        self.home = Path(home).resolve()
        self.folder = Path(tempfile.mkdtemp(prefix="etl-test-"))
        self.port = free_port()
        self._process = None
        self._how = {"cwd": self.folder, "env": {"PATH": os.defpath, "HOME": str(self.folder)}}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.send_signal(self.stop_signal)
            self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _serve(self, command, **more):
        log = self.folder / "output.txt"
        with log.open("w") as output:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **self._how, **more
            )

        def is_ready():
            assert self._process.poll() is None, log.read_text()
            return self._answers()

        wait_until(is_ready, _START_SECONDS)
