import pytest


@pytest.fixture
def tiny_batches(monkeypatch):
    """Makes a handful of rows take the path of a large load."""
    monkeypatch.setattr("etl.load.writing.apply.ONE_TRANSACTION_ROWS", 2)
    monkeypatch.setattr("etl.load.writing.batches._ROWS_A_STEP", 2)
    monkeypatch.setattr("etl.load.writing.batches._STEPS_A_WINDOW", 2)
    monkeypatch.setattr("etl.load.readback.compare_rows._BYTES_AT_ONCE", 500)
