"""Traps that lie in how a file is written: its names, declarations, domains and rarer types, in ONNX's text."""

import random
import re
from pathlib import Path

import onnx
import pytest

from fuzz.specimens import draw_feeds
from passlens import engine
from support.oracle import assert_same, runtime_session

_, *PARTS = re.split(
    r"^=== (.*?)(?: \(opset (\d+)\))?$", Path(__file__).with_name("written.traps").read_text("utf-8"), flags=re.M
)
HEADER = '<ir_version: 10, opset_import: ["" : {}, "local" : 1, "com.microsoft" : 1, "ai.onnx.ml" : 3]>'


@pytest.mark.parametrize(("opset", "text"), list(zip(PARTS[1::3], PARTS[2::3], strict=True)), ids=PARTS[::3])
def test_default_keeps_the_results(opset, text):
    model = onnx.parser.parse_model(HEADER.format(opset or 18) + text)
    onnx.checker.check_model(model, full_check=True)
    result = engine.to_onnx(engine.run(model).result)
    onnx.checker.check_model(result, full_check=True)
    before, after = runtime_session(model), runtime_session(result)
    for seed in range(3):
        for feed in draw_feeds(model, random.Random(seed))[:2]:
            assert_same(after(feed), before(feed))
