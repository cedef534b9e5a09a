"""A command's copies of its input don't outlast the next command."""

import subprocess
import sys
import tempfile

from etl.engine import Engine

KILLED = "import os, etl.engine; e = etl.engine.Engine(); e.path('.csv').touch(); os.kill(os.getpid(), 9)"


def test_a_killed_commands_folder_goes_and_all_others_stay(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    (folder / "etl-work-of-mine").mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    with Engine() as running:
        subprocess.run([sys.executable, "-c", KILLED])
        assert len(list(folder.iterdir())) == 3
        with Engine() as later:
            assert set(folder.iterdir()) == {running.folder, later.folder, folder / "etl-work-of-mine"}
