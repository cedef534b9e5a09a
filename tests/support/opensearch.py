"""A real OpenSearch on loopback, from the conda environment that ETL_OPENSEARCH_HOME names."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import urllib3

from tests.support.servers import free_port, wait_until

HOME = os.environ.get("ETL_OPENSEARCH_HOME")
_START_SECONDS = 240


class OpenSearch:
    def __init__(self):
        assert HOME, "set ETL_OPENSEARCH_HOME, or run `make test-services`"
        self.prefix = Path(HOME).resolve()
        self.folder = Path(tempfile.mkdtemp(prefix="etl-test-"))
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._pool = urllib3.PoolManager(retries=False, timeout=120)
        # OpenSearch refuses to run as root.
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self._lay_out()
        self.start()

    def _lay_out(self):
        """A home of its own, which shares only the read-only parts with the installation."""
        installed = self.prefix / "libexec" / "opensearch"
        for part in ("bin", "config"):
            shutil.copytree(installed / part, self.folder / part)
        for part in ("lib", "modules", "agent"):
            shutil.copytree(installed / part, self.folder / part, copy_function=_link_or_copy)
        for part in ("logs", "plugins", "tmp"):
            (self.folder / part).mkdir()
        (self.folder / "config" / "opensearch.yml").write_text(
            "discovery.type: single-node\n"
            "network.host: 127.0.0.1\n"
            f"http.port: {self.port}\n"
            f"transport.port: {free_port()}\n"
            "cluster.routing.allocation.disk.threshold_enabled: false\n"
        )
        if self._user:
            for path in (self.folder, *(self.folder / part for part in ("config", "logs", "tmp"))):
                os.chown(path, self._user.pw_uid, self._user.pw_gid)

    def start(self):
        user = self._user and {"user": self._user.pw_uid, "group": self._user.pw_gid, "extra_groups": []}
        with (self.folder / "output.txt").open("w") as output:
            self.process = subprocess.Popen(
                [self.folder / "bin" / "opensearch"],
                cwd=self.folder,
                env={
                    "PATH": os.defpath,
                    "OPENSEARCH_JAVA_HOME": str(self.prefix / "lib" / "jvm"),
                    "OPENSEARCH_JAVA_OPTS": "-Xms512m -Xmx512m",
                    "OPENSEARCH_TMPDIR": str(self.folder / "tmp"),
                },
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **(user or {}),
            )
        try:
            wait_until(self._answers, _START_SECONDS)
        except BaseException:
            self.__exit__()
            raise

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def ask(self, method, path, body=None, *, may_be_unavailable=False):
        response = self._pool.request(method, f"{self.url}/{path}", json=body)
        assert response.status < 300 or (may_be_unavailable and response.status == 503), response.data
        return response.json()

    def documents(self, index):
        """Up to 10,000 documents, by id."""
        self.ask("POST", f"{index}/_refresh")
        hits = self.ask("GET", f"{index}/_search?size=10000")["hits"]["hits"]
        return {hit["_id"]: hit["_source"] for hit in hits}

    def empty(self):
        self.ask("DELETE", "*")

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "output.txt").read_text()
        try:
            path = "_cluster/health?wait_for_status=yellow&timeout=1s"
            return self._pool.request("GET", f"{self.url}/{path}").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
