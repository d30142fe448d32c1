"""The panels of an open model: the graph with its caption, the inspector, and the charts."""

from __future__ import annotations

from functools import partial

from PySide6.QtCore import QPoint, Qt, QUrl
from PySide6.QtGui import QTextCursor, QTextOption
from PySide6.QtWidgets import QStackedWidget, QTextBrowser, QWidget

from passlens.engine.view.commands import graph_menu
from passlens.engine.view.events import Action, Change
from passlens.engine.view.models.display import LOG, MODES
from passlens.engine.view.models.heat import HEATS
from passlens.engine.view.pages.page import Page, followed, to_html
from passlens.engine.view.panels import minimap
from passlens.workbench.app.code_view import CodeView
from passlens.workbench.app.controls import (
    Buttons,
    Elided,
    TabStrip,
    button,
    code_view,
    column,
    panel,
    popup_menu,
    row,
)
from passlens.workbench.app.link import Link
from passlens.workbench.app.surface_view import SurfaceView, plain_tip


class GraphPanel(QWidget):
    """The graph with its minimap or the Text view, under a bar of view modes."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link
        session = link.session
        self.modes = TabStrip(lambda mode: link.do(f"view_{mode}"))
        self.caption = Elided("caption")
        self.canvas = SurfaceView(link, session.canvas, "Graph", fades=True)
        self.canvas.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.canvas.customContextMenuRequested.connect(self._offer)
        self.minimap = SurfaceView(link, session.minimap, "Minimap")
        self.minimap.setFixedWidth(minimap.WIDTH)
        self.text = CodeView(link)
        self._views = QStackedWidget()
        self._views.addWidget(panel(row(self.canvas, self.minimap, grows=self.canvas)))
        self._views.addWidget(self.text)
        self._heat = button("Heat", self._offer_heats, "flat")
        self._pin = button("Pin", partial(link.do, "pin"), "flat")
        self._pin.setCheckable(True)
        self._pin.setToolTip("Keep the camera where it is while stepping (p)")
        fit = button("Fit", partial(link.do, "fit"), "flat")
        self._alone = button("", partial(link.do, "graph_alone"), "flat")
        self._alone.setToolTip("Hide or show the other panels (z)")
        buttons = self._heat, self._pin, fit, self._alone
        bar = row(self.modes, self.caption, *buttons, grows=self.caption, margins=(4, 0, 6, 0), spacing=2)
        bar.insertSpacing(1, 12)
        self.setLayout(column(panel(bar, "bar"), self._views, grows=self._views))
        link.watch(Change.VIEW | Change.MOMENT, self._refresh)

    def _refresh(self) -> None:
        session = self._link.session
        self.modes.show_tabs(MODES, session.display.mode)
        self._views.setCurrentIndex(session.display.mode == "text")
        self._alone.setText("Restore" if session.display.is_graph_alone else "Expand")
        self._pin.setChecked(session.display.pinned)
        self._heat.setText(f"Heat: {HEATS[session.heat.kind]}" if session.heat.kind else "Heat")
        self.caption.setText(session.moment.caption if session.moment else "")
        self.caption.setToolTip(plain_tip(self.caption.text()))

    def _offer(self, at: QPoint) -> None:
        actions = graph_menu(self._link.session, self.canvas.surface.region_at(at.x(), at.y()))
        popup_menu(self, self._link, actions, self.canvas.mapToGlobal(at))

    def _offer_heats(self) -> None:
        actions = (Action(title, f"heat_{kind or 'none'}") for kind, title in HEATS.items())
        popup_menu(self, self._link, actions, self._heat.mapToGlobal(self._heat.rect().bottomLeft()))


class PageView(QTextBrowser):
    """A text browser that shows a `Page`, and turns its links into commands."""

    def __init__(self, link: Link) -> None:
        super().__init__(openLinks=False)
        self._link = link
        self._html = ""
        self._title = ""
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.document().setDocumentMargin(12)
        self.anchorClicked.connect(self._follow)

    def show_page(self, page: Page) -> None:
        """Show a page. If its title is unchanged, so is the scroll position."""
        if (html := to_html(page, self._link.session.display.theme)) != self._html:
            scrolled = self.verticalScrollBar().value() if page.title == self._title else 0
            self._html = html
            self._title = page.title
            self.setHtml(html)
            self.verticalScrollBar().setValue(scrolled)

    def _follow(self, address: QUrl) -> None:
        self._link.do(*followed(bytes(address.toEncoded().data()).decode()))


class InspectorPanel(QWidget):
    """The inspector: its tabs, the open page and that page's buttons."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._session = link.session
        self.tabs = TabStrip(partial(link.do, "tab"), scrolls=True)
        self.page = PageView(link)
        self.buttons = Buttons(link, (10, 8, 4, 8))
        self.setLayout(column(panel(row(self.tabs, None, margins=(4, 0, 0, 0)), "bar"), self.page, self.buttons))
        link.watch(Change.VIEW | Change.PAGE, self._refresh)

    def _refresh(self) -> None:
        inspector = self._session.inspector
        self.tabs.show_tabs(inspector.tabs, inspector.tab)
        self.page.show_page(inspector.page)
        self.buttons.show_actions(inspector.page.actions)


class ChartPanel(QWidget):
    """The panel under the graph: the charts and the log."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._session = link.session
        self._logged = ""
        self.tabs = TabStrip(partial(link.do, "chart"))
        self.chart = SurfaceView(link, link.session.charts, "Charts")
        self.log = code_view()
        self._views = QStackedWidget()
        self._views.addWidget(self.chart)
        self._views.addWidget(self.log)
        self.tabs.tabBarClicked.connect(self._open_again)
        self._fold = button("", partial(link.do, "panel_charts"), "flat")
        bar = panel(row(self.tabs, None, self._fold, margins=(4, 0, 6, 0)), "bar")
        self.setLayout(column(bar, self._views, grows=self._views))
        link.watch(Change.VIEW | Change.NOTICE | Change.PROGRESS, self._refresh)

    def _open_again(self, number: int) -> None:
        """A click on the current tab changes no tab, but is to unfold the panel all the same."""
        if number == self.tabs.currentIndex():
            self._session.do("chart", self.tabs.names[number])

    def _refresh(self) -> None:
        tab = self._session.display.chart_tab
        self.tabs.show_tabs(self._session.charts.tabs, tab)
        self._views.setCurrentIndex(tab == LOG)
        is_folded = "charts" in self._session.display.hidden
        self._fold.setText("Show" if is_folded else "Hide")
        self._views.setVisible(not is_folded)
        if tab == LOG and self._logged != (logged := "\n".join(self._session.messages.log)):
            self._logged = logged
            self.log.setPlainText(logged)
            self.log.moveCursor(QTextCursor.MoveOperation.End)
