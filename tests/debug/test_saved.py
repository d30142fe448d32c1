import json
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import open_run
from passlens.engine.debug.storing import value_table
from passlens.engine.errors import ExportError, ModelError, PassError
from passlens.engine.formats.text import parse, to_text
from support.rewriting import as_pipeline

VERSION_1 = Path(__file__).with_name("version_1.plrun")


def reopened(run, folder, step=None):
    run.save(folder / "a.plrun", step)
    return open_run(folder / "a.plrun").execute()


def edited(folder, change):
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(folder / "edited.plrun", "w") as new:
        document = json.loads(old.read("run.json"))
        change(document)
        new.writestr("run.json", json.dumps(document))
        new.writestr("weights.bin", old.read("weights.bin"))
    return folder / "edited.plrun"


@pytest.mark.parametrize("sample", ["transformer", "control_flow", "functional"])
def test_every_step_comes_back_as_it_was(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(value_table, "_ROWS_AT_ONCE", 7)
    run = open_run(f"example:{sample}", "default,FuseOps,ToANormalForm").execute()
    again = reopened(run, tmp_path, 1)
    assert (again.saved_step, str(again.pipeline), list(map(str, again))) == (1, str(run.pipeline), list(map(str, run)))
    ours, theirs = run.cursor(), again.cursor()
    for step in [*range(0, len(run), 5), len(run)]:
        assert to_text(ours.seek(step), whole=True) == to_text(theirs.seek(step), whole=True)
    assert again.result.info == run.result.info


def test_weights_are_stored_once_and_derived_ones_as_recipes(tmp_path):
    text = "fn main(%x: f32[1, 200]) { %w = random f32[200, 200]  MatMul(MatMul(%x, %w), Transpose(%w, perm=[1, 0])) }"
    run = Run(parse(text), as_pipeline("FoldConstant")).execute()
    assert len(run) and reopened(run, tmp_path).verify().holds
    assert (tmp_path / "a.plrun").stat().st_size < 1.05 * 200 * 200 * 4


def test_a_file_of_version_1_opens_without_its_rules():
    run = open_run(VERSION_1).execute()
    finding = run.culprit()
    assert (run.saved_step, finding.step.rewrite.rule) == (2, "root_of_square")
    with pytest.raises(PassError, match="not its code"):
        run.skip(finding.step.number).execute()


def test_source_code_in_a_file_is_dropped(tmp_path):
    def plant(document):
        rows = document["table"]
        rows.append(["map", "lowered", "raise SystemExit", "kept", 1])
        rows.append([*rows[rows[document["start"][0][0]][-1][0]][:-1], [len(rows) - 1]])  # main, the last node
        rows.append([*rows[document["start"][0][0]][:-1], [len(rows) - 1]])
        document["start"][0] = [len(rows) - 1]

    planted = Run.open(edited(tmp_path, plant))
    assert planted.start.main.node.annotations == {"kept": 1}
    assert reopened(open_run("example:RelayToTIRTargetHook").execute(), tmp_path).verify().holds


def test_a_newer_file_says_so(tmp_path):
    with pytest.raises(ModelError, match=r"version 3 of the format.*upgrade"):
        Run.open(edited(tmp_path, lambda document: document.update(version=3, table=None)))


def test_a_table_that_doubles_at_every_row_is_refused(tmp_path):
    rows = [["tuple"], *(["tuple", [n], [n]] for n in range(100))]
    with pytest.raises(ModelError, match="too large"):
        Run.open(edited(tmp_path, lambda document: document.update(table=rows)))


def test_many_nodes_of_one_large_type_are_not_too_large(tmp_path):
    lets = "\n".join(f"let %v{i} = Sin(%x)" for i in range(700))
    module = parse(f"fn main(%x: f32[2]) {{ %row = ({'%x, ' * 128})\n{lets}\n({'%row, ' * 128}) }}")
    assert len(reopened(Run(module, as_pipeline("none")).execute(), tmp_path).start.nodes) == len(module.nodes)


@pytest.mark.parametrize("tag", ["TensorType", "Node", "tensor", "ModelInfo"])
def test_a_field_of_the_wrong_kind_is_refused(tmp_path, tag):
    def spoil(document):
        next(row for row in document["table"] if row[0] == tag)[3] = 1.5

    with pytest.raises(ModelError, match="malformed"):
        Run.open(edited(tmp_path, spoil))


@given(st.data())
def test_damage_is_refused_or_harmless(tmp_path, data):
    content = bytearray(VERSION_1.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    content[at:] = data.draw(st.sampled_from([b"", bytes([content[at] ^ 16]) + content[at + 1 :]]))
    (tmp_path / "a.plrun").write_bytes(content)
    try:
        run = Run.open(tmp_path / "a.plrun")
    except ModelError as error:
        assert "a.plrun is damaged" in str(error)
    else:
        assert to_text(run.result) == to_text(Run.open(VERSION_1).result)


def test_a_run_is_never_saved_over_a_model(tmp_path):
    with pytest.raises(ExportError, match=r"\.plrun"):
        Run.open(VERSION_1).save(tmp_path / "model.onnx")
