"""What a user is told on a system where Retinue does not run."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("start", ["import retinue", "from retinue.cli import main"])
def test_windows_is_told_to_use_wsl(start):
    code = f"import sys; sys.platform = 'win32'; sys.modules['fcntl'] = None; {start}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    error = done.stderr.splitlines()[-1]
    assert error.startswith("ImportError: Retinue does not run on Windows") and "WSL" in error
