import errno
import os
from contextlib import contextmanager

import pytest
import tiny
import torch

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def disk_fills(monkeypatch):
    """The block must fail for lack of space, after so many files have been written."""

    @contextmanager
    def after(files):
        room = iter(range(files))

        def fsync(_):
            if next(room, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "fsync", fsync)
            yield

    return after


@pytest.fixture
def lesion_cli(capsys):
    """Run a command in this process; returns its exit status, standard output and error."""
    from lesion.cli import main

    def run(*arguments):
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def saved_model(tmp_path_factory):
    """A folder with the tiny GPT-2 and its tokenizer."""
    folder = tmp_path_factory.mktemp("model")
    tiny.build("gpt2").save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder
