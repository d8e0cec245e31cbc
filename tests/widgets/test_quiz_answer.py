"""The quiz's verdicts on typed answers, from the JavaScript that the browser runs."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import caffelab as caffe

SOURCE = Path(caffe.__file__).parent / "widgets/static/components/quiz-answer.js"
SCRIPT = """
import { readFileSync } from "node:fs";
const { judgeAnswer } = await import(`data:text/javascript,${encodeURIComponent(readFileSync(process.argv[1]))}`);
console.log(JSON.stringify(JSON.parse(readFileSync(0)).map((parameters) => judgeAnswer(...parameters))));
"""
# For each value: the answers of each verdict.
CASES = {
    -12.5: {
        "right": ["-12.5", " − 12,50 ", "-25/2", "25 / -2", "-12 1/2", "-1.25e1"],
        "wrong": ["12.5", "-13", "-12", "-12.51", "nan", "inf"],
        "invalid": ["-", "1/0", "1/2/3", "0x10", "12.5 apples"],
    },
    7 / 3: {"right": ["7/3", "2 1/3", "2.333", "≈2.333", "2.33333"], "close": ["2.3", "2.33"], "wrong": ["2", "2.334"]},
    0.0625: {"right": ["1/16", ".0625"], "close": ["0.06", "0.063"], "wrong": ["0.0", "0.07"]},
    0: {"right": ["0", "-0", "0/5"], "wrong": ["1e-30"]},
    123456789012: {"right": ["123,456,789,012"], "wrong": ["123456789013"]},
    1e-7 / 3: {"right": ["3.33e-8", "1/30000000"], "wrong": ["0", "3.4e-8"]},
}


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_an_equal_fraction_and_the_displayed_rounding_are_right():
    parameters, expected = [], []
    for value, answers_by_verdict in CASES.items():
        highlight = caffe.ConvExplorer(input=value, weights=1).view_state["highlights"]["output:0:0:0"]
        for verdict, answers in answers_by_verdict.items():
            parameters += [(answer, highlight["derivation"][2], highlight.get("answer")) for answer in answers]
            expected += [(answer, verdict) for answer in answers]
    command = ["node", "--input-type=module", "-e", SCRIPT, SOURCE]
    verdicts = json.loads(subprocess.check_output(command, input=json.dumps(parameters), text=True))
    assert [(answer, verdict) for (answer, *_), verdict in zip(parameters, verdicts)] == expected
