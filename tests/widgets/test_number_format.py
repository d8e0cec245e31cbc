"""The browser formats the values under the pointer itself. Its text must equal Python's."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import caffelab.widgets
from caffelab.analysis.formatting import format_number

MODULE = Path(caffelab.widgets.__file__).with_name("static") / "shared" / "format.js"
SCRIPT = """
import { readFileSync } from "node:fs";
const { formatNumber } = await import(`data:text/javascript,${encodeURIComponent(readFileSync(process.argv[1]))}`);
const cases = JSON.parse(readFileSync(0));
console.log(JSON.stringify(cases.map(([text, digitCount]) => formatNumber(Number(text), digitCount))));
"""


def test_javascript_and_python_format_numbers_identically():
    if not (node := shutil.which("node")):
        assert not os.environ.get("CI"), "CI must run this test"
        pytest.skip("Node.js is not installed")
    random = np.random.default_rng(0)
    samples = random.normal(size=2000) * 10.0 ** random.integers(-12, 13, 2000)
    exact_ties = np.arange(4000) / 16
    boundaries = [1e-4, 9.99999e-5, 99.96, 999_999, 999_999.5, 1e6, 1.25e6, 1e21, 1e-45, 5e-324, 1e300, np.inf, np.nan]
    values = [
        sign * float(value) for value in [*samples, *samples.astype("f4"), *exact_ties, *boundaries] for sign in (1, -1)
    ]
    cases = [(value, digit_count) for value in values for digit_count in range(1, 6)]
    # Values are sent as text, because JSON has no NaN or infinity.
    request = json.dumps([(json.dumps(value), digit_count) for value, digit_count in cases])
    command = [node, "--input-type=module", "--eval", SCRIPT, MODULE]
    texts = json.loads(subprocess.run(command, input=request.encode(), stdout=subprocess.PIPE, check=True).stdout)
    assert [(case, text) for case, text in zip(cases, texts, strict=True) if text != format_number(*case)] == []
