from concurrent.futures import ThreadPoolExecutor

import pytest

from lesion.studies import runner


@pytest.fixture
def in_process(monkeypatch):
    """Run trials in a thread: it starts at once, and sees what a test has patched."""
    monkeypatch.setattr(runner, "open_executor", lambda *_: ThreadPoolExecutor(1))
