import signal
import sys

import pytest

from sonoguide.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `sonoguide` in this process and in an empty folder, and gives how it ended and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sonoguide", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run
