"""The look of Qt's own widgets, from the theme."""

from __future__ import annotations

from string import Template

from PySide6.QtGui import QPalette

from passlens.engine.view.theme import FIXED_FONTS, FONTS, Theme, css_list
from passlens.workbench.app.painting import colour

_Role = QPalette.ColorRole
_ROLES = {
    "panel": (_Role.Window, _Role.Base, _Role.HighlightedText, _Role.ToolTipBase),
    "card": (_Role.Button,),
    "band": (_Role.AlternateBase,),
    "text": (_Role.WindowText, _Role.Text, _Role.ButtonText, _Role.ToolTipText),
    "muted": (_Role.PlaceholderText,),
    "accent": (_Role.Highlight, _Role.Link, _Role.Accent),
}
_SHEET = Template("""
* { font-family: $fonts; font-size: 13px }
#bar { border-bottom: 1px solid $rule }
#status { border-top: 1px solid $rule }
#welcome { background: $canvas }
#drop { border: 2px dashed $rule; border-radius: 12px }
#muted { color: $muted }
#bad { color: $bad }
#heading { font-size: 30px; font-weight: 600 }
#caption, #strong { font-weight: 600 }
#code { background: $canvas; font-family: $fixed_fonts; font-size: 12px }
QDialogButtonBox { dialogbuttonbox-buttons-have-icons: 0 }
QSplitter::handle { background: $rule }
QListWidget, QTextBrowser, QPlainTextEdit { border: none; outline: none }
#framed { border: 1px solid $rule; border-radius: 6px; padding: 2px }
#framed::item { padding: 4px 6px; border-radius: 4px }
#framed::item:selected { background: $tint; color: $text }
QPushButton { background: $card; border: 1px solid $rule; border-radius: 6px; padding: 4px 10px }
QPushButton:hover { background: $band }
QPushButton:pressed, QPushButton:checked { background: $tint }
QPushButton:focus { border-color: $accent }
QPushButton#flat, QPushButton#step { border-color: transparent; padding: 3px 8px }
QPushButton#step { padding: 4px 5px }
QPushButton#flat:!hover:!checked, QPushButton#step:!hover { background: transparent }
QPushButton#primary { background: $accent; border-color: $accent; color: $panel; font-weight: 600; padding: 4px 14px }
QPushButton#sample { border-radius: 10px }
QPushButton#sample:hover { border-color: $accent; background: $card }
QPushButton#recent { border: none; background: transparent; color: $accent; text-align: left; padding: 3px 0 }
QLineEdit { border: 1px solid $rule; border-radius: 6px; padding: 4px 6px; background: $canvas }
QLineEdit:focus { border-color: $accent }
QTabBar::tab { color: $muted; padding: 7px 7px 6px; border-bottom: 2px solid transparent }
QTabBar::tab:hover { color: $text }
QTabBar::tab:selected { color: $text; border-bottom-color: $accent }
QTabBar::tear { width: 0; border: none }
QSlider { margin: 0 8px }
QSlider::groove { height: 4px; border-radius: 2px; background: $rule }
QSlider::sub-page { border-radius: 2px; background: $accent }
QSlider::handle { width: 12px; margin: -4px 0; border-radius: 6px; background: $accent }
QProgressBar { border: none; border-radius: 3px; background: $rule }
QProgressBar::chunk { border-radius: 3px; background: $accent }
QScrollBar { background: transparent; border: none }
QScrollBar:vertical { width: 10px }
QScrollBar:horizontal { height: 10px }
QScrollBar::handle { background: $rule; border-radius: 3px; margin: 2px; min-height: 24px; min-width: 6px }
QScrollBar::handle:hover { background: $edge }
QScrollBar::add-line, QScrollBar::sub-line { width: 0; height: 0 }
QScrollBar::add-page, QScrollBar::sub-page { background: none }
QMenuBar { background: $panel }
QMenuBar::item { padding: 4px 9px; border-radius: 4px }
QMenuBar::item:selected, QMenu::item:selected { background: $tint; color: $text }
QMenu { background: $card; border: 1px solid $rule; padding: 4px }
QMenu::item { padding: 4px 18px 4px 10px; border-radius: 4px }
QMenu::item:disabled { color: $edge }
QMenu::separator { height: 1px; background: $rule; margin: 4px 6px }
QToolTip { background: $card; color: $text; border: 1px solid $rule; padding: 4px }
""")


def style_sheet(theme: Theme) -> str:
    return _SHEET.substitute(theme.colours, fonts=css_list(FONTS), fixed_fonts=css_list(FIXED_FONTS))


def palette(theme: Theme) -> QPalette:
    made = QPalette(colour(theme("card")), colour(theme("panel")))
    for name, roles in _ROLES.items():
        for role in roles:
            made.setColor(role, colour(theme(name)))
    return made
