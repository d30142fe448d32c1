"""The Text view, and what gives the graph its room."""

from passlens.engine.formats.text import parse
from passlens.engine.view.pages.gallery import gallery
from passlens.engine.view.scene import Box
from support.viewing import SHARED_CONV, layers, pick_of

HALF_WEIGHTS = "fn main(%x: f32[1, 64]) { MatMul(%x, Cast(random f16[64, 64], to=f32)) }"


def halves(session, columns=200):
    return [[half.strip() for half in row.text.split("│")] for row in session.text.rows(columns)]


def test_a_survivor_stands_beside_itself_with_its_changed_words_marked(opened):
    session = opened(layers(3), step=2).play("view_text")
    changed = [row for row in halves(session) if " − " in row[0]]
    assert ["Identity(" in changed[0][0], changed[0][1]] == [True, ""]
    assert all("Tanh(" in half for half in changed[1])
    runs = [run for row in session.text.rows(200) for run in row.runs()]
    assert [run.text for run in runs if run.fill == "removed-word"] == ['%"net/layers.1/Identity"']
    assert [run.text for run in runs if run.fill == "added-word"] == ['%"net/layers.1/Relu"']
    assert {run.text for run in runs if run.role == "accent"} >= {"Tanh", "Identity"}


def test_rows_fit_any_width_and_lose_nothing(opened):
    session = opened(parse(SHARED_CONV), "FuseBatchNormWithConv").play("view_text")
    letters = set()
    for columns in (40, 79, 80, 120, 400):
        rows = session.text.rows(columns)
        assert all(row.text == "".join(run.text for run in row.runs()) and len(row.text) <= columns for row in rows)
        added = (run.text for row in rows for run in row.runs() if run.fill in ("tint", "added-word"))
        letters.add("".join(added).replace(" ", ""))
    assert len(letters) == 1


def test_a_fold_opens_until_the_next_step(opened):
    session = opened(layers(3), step=2).play("view_text")

    def folds():
        return [run.action for row in session.text.rows(200) for run in row.runs() if "unchanged" in run.text]

    first, last = folds()
    assert not any("layers.0/Exp" in row[0] for row in halves(session))
    session.play(f"{first.command} {first.argument}")
    assert folds() == [last] and any("layers.0/Exp" in row[0] for row in halves(session))
    assert len(session.play("next_rewrite", "previous_rewrite") and folds()) == 2


def test_values_have_the_names_and_the_indices_of_their_cards(opened):
    session = opened(parse(SHARED_CONV), "none").play("view_text")
    index = session.moment.after.index[pick_of(session, "relu").id]
    (line,) = [row[0] for row in halves(session) if "Relu(" in row[0]]
    assert line.split() == [str(index), "%relu:", "f32[1,", "2,", "4,", "4]", "=", 'Relu(%"first/norm")']


def test_two_values_never_share_a_name(opened):
    model = 'fn main(%x: f32[2]) { %a = Exp(%x) <name="x">  %b = Sin(%a) <name="n">  %c = Sin(%b) <name="n">  Cos(%c) }'
    text = "".join(row[0] for row in halves(opened(parse(model), "none").play("view_text")))
    assert all(each in text for each in ("Exp(%x)", "Sin(%a)", "Sin(%b)", "Cos(%c)"))


def test_a_pass_says_how_it_changes_the_weights(opened):
    (row,) = [row for row in opened(parse(HALF_WEIGHTS), "FoldCast").passes.rows() if row.kind == "pass"]
    assert row.details[0].text == "weights +8.0 KiB"


def test_charts_with_nothing_to_say_give_up_their_room_until_asked_for(opened):
    session = opened(layers(2))
    assert session.display.hidden == {"charts"} and len(session.charts.plots(Box(0, 0, 800, 130))) == 1
    assert not session.play("chart memory", "skip 1").display.hidden


def test_a_hidden_inspector_comes_back_with_an_answer(opened):
    session = opened(layers(2)).play("graph_alone", "next_rewrite")
    assert session.display.is_graph_alone
    assert session.play("why").display.hidden == {"passes", "charts"}


def test_each_heading_of_the_gallery_comes_once():
    headings = [each.heading for each in gallery()]
    assert headings == sorted(headings, key=headings.index) and headings[0] == "Presets"
    assert len(set(headings)) > 8 and headings.count("Others") < 5
