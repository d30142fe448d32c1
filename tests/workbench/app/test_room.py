"""Panels that hide, and the Text view under the pointer."""

from support.viewing import layers


def test_the_graph_can_have_most_of_the_window_and_give_it_back(user):
    user.open("example:convnet", "FuseBatchNormWithConv").do("chart", "memory")
    canvas, size = user.window.graph.canvas, user.window.graph.canvas.size()
    user.type("z")
    assert canvas.width() * canvas.height() > 0.7 * 1366 * 768
    user.press("Restore")
    assert canvas.size() == size


def test_a_click_opens_a_fold_of_the_text(user):
    user.open(layers(3)).do("view_text")
    text = user.window.graph.text
    was = text.blockCount()
    user.click(text.viewport(), text.cursorRect(text.document().find("unchanged")).center())
    assert text.blockCount() > was
