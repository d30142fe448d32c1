import json

import numpy as np
import pytest
from click.testing import CliRunner

from passlens.workbench.cli import cli


@pytest.fixture
def passlens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(line, status=0):
        done = CliRunner().invoke(cli, line.split(), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in line else done.output

    return invoke


def test_a_users_rules_are_verified_and_a_wrong_result_is_not_written(passlens, tmp_path):
    assert "was not written" in passlens("run example:wrong_rewrite -o out.onnx --save bad.plrun", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["bad.plrun"]
    assert passlens("culprit bad.plrun --json", 1)["culprit"]["rule"] == "move_gain_before_relu"
    passlens("run example:wrong_rewrite -o out.onnx --no-verify")
    assert passlens("diff example:wrong_rewrite out.onnx --verify --json", 1)["culprit"]["node"]
    assert "first node of B to go wrong" in passlens("diff example:wrong_rewrite out.onnx --verify", 1)


def test_a_right_result_is_written_and_nobody_accused(passlens):
    assert passlens("run example:transformer -o out.onnx --verify --json")["verdict"]["status"] != "differs"
    report = passlens("diff example:transformer out.onnx --verify --json")
    assert report["culprit"] is None and report["removed"]
    assert "No rewrite changes the results" in passlens("culprit example:transformer")
    assert "no node differs" in passlens("diff out.onnx out.onnx")


def test_culprit_shows_the_rule_the_worst_element_and_the_reproducer(passlens, tmp_path):
    shown = passlens("culprit example:wrong_rewrite --repro small", 1)
    assert all(
        part in shown for part in ("move_gain_before_relu", "wrong_rules.py:", " instead of ", "2 nodes in small")
    )
    assert (tmp_path / "small" / "command.txt").read_text().startswith("passlens culprit before.onnx")


def test_why_gives_expected_beside_found(passlens, tmp_path):
    (tmp_path / "m.ir").write_text("""fn main(%x: f32[1, 1, 2, 2]) { %c = Conv(%x, random f32[1, 1, 1, 1])
      %n = BatchNormalization(%c, f32[2], f32[0], f32[1], f32[2])  %y = Add(%n, Identity(%c) <name="copy">)  %y }""")
    assert "found: it is also read by Add y" in passlens("why m.ir n")
    assert "replaced Identity copy by Conv c" in passlens("why m.ir copy")
    assert "no node called" in passlens("why m.ir nothing", 2)


def test_memory_is_certain_only_when_the_sizes_are(passlens, tmp_path):
    (tmp_path / "m.ir").write_text("fn main(%x: f32[n, 3]) { Relu(%x) }")
    np.savez(tmp_path / "in.npz", x=np.ones((7, 3), "f"))
    open_ = passlens("memory m.ir --json")
    assert (open_["peak_bytes"], open_["peak_formula"]) == (None, "24*n")
    assert passlens("memory m.ir --dim n=5 --json")["peak_bytes"] == 120
    assert passlens("memory m.ir --inputs in.npz --json")["peak_bytes"] == 168
    assert "Assuming  n=1" in passlens("memory m.ir")
    assert "CombineParallelConv2D" in passlens("memory example:memory_peak").partition("Moved the peak")[2]


def test_an_overflow_is_named_by_precision_and_by_diff(passlens, tmp_path):
    text = 'fn main(%x: f32[2]) {{ %a = Pow(Cast(%x, to={0}), {0}(2)) <name="pow">  Cast(Sqrt(%a), to=f32) }}'
    for name in ("f32", "f16"):
        (tmp_path / f"{name}.ir").write_text(text.format(name))
    np.savez(tmp_path / "large.npz", x=np.array([1.1, 300], "f"))
    report = passlens("precision f32.ir f16.ir --inputs large.npz --json")
    assert report["layers"][0]["node"] == report["first_overflow"] == "pow" and report["db"] == "-inf"
    assert "Pow pow is the first to overflow" in passlens("precision f32.ir --inputs large.npz")
    assert "Pow pow is the first to overflow" in passlens("diff f32.ir f16.ir --inputs large.npz", 1)
    passlens("precision f32.ir f16.ir --inputs large.npz --min-db 20", 1)
    assert "only seeded inputs" in passlens("precision f32.ir f16.ir --min-db 20", 3)
