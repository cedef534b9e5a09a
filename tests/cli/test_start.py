import subprocess
import sys

from tests.support import SAMPLES


def test_a_reload_imports_no_yaml_and_no_inference(store):
    store.load(file := SAMPLES / "customers.csv")
    command = [sys.executable, "-X", "importtime", "-m", "etl", "load", file]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "duckdb" in imported
    assert not imported & {"yaml", "tqdm", "sqlglot", "etl.extract.infer"}
