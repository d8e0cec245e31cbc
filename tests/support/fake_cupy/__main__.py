"""`python -m tests.support.fake_cupy SCRIPT ARGUMENTS` runs a script on the fake CuPy."""

import runpy
import sys

from . import hardware, install

hardware.machine.sm_count = 132  # An H100's, so that products are cut as they would be there.
del sys.argv[0]
with install():
    runpy.run_path(sys.argv[0], run_name="__main__")
