"""Running Python in a child process."""

import subprocess
import sys

from tests.support.paths import REPOSITORY_ROOT


def run_python(*arguments, **options):
    """Run the interpreter in the repository root, assert that it succeeds, and return its output lines."""
    result = subprocess.run(
        [sys.executable, *arguments], cwd=REPOSITORY_ROOT, capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout[-200:] + result.stderr[-4000:]
    return result.stdout.splitlines()
