"""Real PostgreSQL and MySQL servers on loopback, as scripts/with-services.sh installs them."""

import os
import pwd
import signal
import subprocess

from tests.support.programs import Program


class Database(Program):
    """A new, empty server. `url` reaches it with no password, and `run` gives SQL to its own client."""

    def run(self, sql):
        """Return what the client prints, as bytes."""
        return self._call(self._client(), input=sql.encode())

    def _call(self, command, **more):
        done = subprocess.run(command, capture_output=True, check=False, **self._how, **more)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def _answers(self):
        asked = subprocess.run(self._client(), input=b"SELECT 1;", capture_output=True, **self._how)
        return asked.returncode == 0


class PostgreSQL(Database):
    home_variable = "ETL_POSTGRESQL_HOME"
    stop_signal = signal.SIGQUIT

    @property
    def url(self):
        return f"postgresql://etl@127.0.0.1:{self.port}/postgres"

    def _client(self):
        return [self.home / "bin/psql", "-XqAt", "-v", "ON_ERROR_STOP=1", f"{self.url}?client_encoding=utf8"]

    def _start(self):
        user = {}
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        setup = ["--username=etl", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        self._call([self.home / "bin/initdb", "-D", "data", *setup], **user)
        listening = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._serve([self.home / "bin/postgres", "-D", "data", "-F", *listening], **user)


class MySQL(Database):
    """Its database is `test`. `SELECT … INTO OUTFILE` may write in `folder`."""

    home_variable = "ETL_MYSQL_HOME"

    @property
    def url(self):
        return f"mysql://root@127.0.0.1:{self.port}/test"

    def _client(self):
        login = ["--protocol=tcp", "--host=127.0.0.1", f"--port={self.port}", "--user=root"]
        return [
            self.home / "bin/mysql",
            "--no-defaults",
            *login,
            "--default-character-set=utf8mb4",
            "-BN",
            "test",
        ]

    def _start(self):
        server = [self.home / "bin/mysqld", "--no-defaults", f"--basedir={self.home}"]
        server += [f"--datadir={self.folder}/data", "--skip-log-bin", "--performance-schema=off"]
        server += ["--user=root"] * (os.geteuid() == 0)
        self._call([*server, "--initialize-insecure"])
        (self.folder / "init.sql").write_text("CREATE DATABASE test;\n")
        listening = ["--bind-address=127.0.0.1", f"--port={self.port}", "--loose-mysqlx=off"]
        files = [f"--socket={self.folder}/socket", f"--secure-file-priv={self.folder}"]
        self._serve([*server, *listening, *files, f"--init-file={self.folder}/init.sql"])
