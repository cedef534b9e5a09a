"""Installs the project as users do, and runs it outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import ROOT, SAMPLES


def run(*command):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*arguments):
    run(sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments)


def wheel():
    pip("wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
    return next(Path("dist").glob("*.whl"))


def git_url():
    """A repository of the working tree, so that changes are tested before they are committed."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    git = ["git", "-C", "source", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "Test"]):
        run(*git, *words)
    return "git+" + Path("source").absolute().as_uri()


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_loads_and_queries(source, private):
    venv.create("env", symlinks=True)
    python, etl = Path("env/bin/python").absolute(), Path("env/bin/etl").absolute()
    pip("--python", python, "install", "--no-deps", "--no-compile", source())
    # Borrow the dependencies rather than fetch them. Their folder comes last, and its .pth files stay unread.
    (packages,) = Path("env").glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert Path(run(python, "-c", "import etl; print(etl.__file__)")).is_relative_to(packages.resolve())

    run(etl, "load", shutil.copy(SAMPLES / "customers.csv", "."))
    assert run(etl, "query", "--country", "France", "--title", "Owner", "--count") == "3\n"
