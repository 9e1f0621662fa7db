import warnings

import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from xkmeans import kmeans, plots, read_table
from xkmeans.plots.text import find_fallback_fonts

CJK_EXTENSION_G = range(0x30000, 0x3134B)


@pytest.fixture
def uncovered_character():
    """A Chinese character for which no installed font has a glyph."""
    fonts = [FT2Font(path) for path in font_manager.findSystemFonts()]
    code = next(code for code in CJK_EXTENSION_G if not any(font.get_char_index(code) for font in fonts))
    find_fallback_fonts.cache_clear()
    yield chr(code)
    find_fallback_fonts.cache_clear()


def write_font(path, family, character):
    pen = TTGlyphPen(None)
    pen.moveTo((100, 0))
    pen.lineTo((500, 800))
    pen.lineTo((900, 0))
    pen.closePath()
    builder = FontBuilder(unitsPerEm=1000)
    builder.setupGlyphOrder([".notdef", "triangle"])
    builder.setupCharacterMap({ord(character): "triangle"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "triangle": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "triangle": (1000, 100)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": family, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


def plot_column_named(name):
    table = read_table(pd.DataFrame({name: np.arange(9.0) ** 0.5, "size": np.cos(np.arange(9))}))
    return plots.clusters(table, kmeans(table, 2, random_state=0))


def test_label_uses_an_installed_font_that_has_its_glyphs(uncovered_character, tmp_path, monkeypatch):
    write_font(tmp_path / "test.ttf", "Test Fallback", uncovered_character)
    monkeypatch.setattr(font_manager, "X11FontDirectories", [str(tmp_path)])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each missing glyph
        ax = plot_column_named(uncovered_character)
        ax.figure.draw_without_rendering()
    assert "Test Fallback" in ax.xaxis.label.get_fontfamily()


def test_missing_font_warns_and_names_a_package(uncovered_character):
    with pytest.warns(UserWarning, match=f"glyphs for {uncovered_character}.*fonts-noto-cjk"):
        plot_column_named(uncovered_character)
