"""Text in plots: user-supplied strings drawn literally, font fallback and label placement."""

import re
import warnings
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.ft2font import FT2Font
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox

from .style import FOREGROUND_COLOR, POINTS_PER_INCH

# Fonts whose paths match this have wide Unicode coverage, and are searched first.
_PREFERRED_FONTS = re.compile("cjk|sourcehan|msyh|pingfang|hiragino|wqy|simhei", re.IGNORECASE)
_MAX_REPORTED_CHARACTERS = 8
_LABEL_PADDING = 1.5  # points
LABEL_DIRECTIONS = ((1, 1), (-1, 1), (1, -1), (-1, -1), (0, 1), (0, -1), (1, 0), (-1, 0))


def truncate_text(value: object, max_length: int = 32) -> str:
    """Replace control characters with spaces, and elide the middle of text longer than `max_length`."""
    text = "".join(character if character.isprintable() else " " for character in str(value))
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2 - 1]}…{text[-max_length // 2 :]}"


def get_literal_text_properties(texts: Iterable[str]) -> dict[str, Any]:
    """Return text properties that disable mathtext and add fallback fonts for the characters of `texts`."""
    default_font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    characters = {character for text in texts for character in text} - {"\n"}
    missing = frozenset(
        character for character in characters if not default_font.get_char_index(ord(character))
    )
    families = list(matplotlib.rcParams["font.family"])
    if missing:
        families += find_fallback_fonts(missing)
    return {"parse_math": False, "usetex": False, "fontfamily": families}


@cache
def find_fallback_fonts(characters: frozenset[str]) -> tuple[str, ...]:
    """Return installed font families that together cover `characters`, and warn of any that none covers."""
    families = []
    missing = set(characters)
    # Matplotlib's own font list is cached, and omits fonts that were installed later.
    for path in sorted(
        font_manager.findSystemFonts(),
        key=lambda path: (not _PREFERRED_FONTS.search(path), "bold" in path.lower(), path),
    ):
        try:
            font = FT2Font(path)
            covered = {character for character in missing if font.get_char_index(ord(character))}
            if font.scalable and covered:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= covered
        except (RuntimeError, OSError):
            continue
        if not missing:
            return tuple(families)
    examples = "".join(sorted(missing)[:_MAX_REPORTED_CHARACTERS])
    warnings.warn(
        f"No installed font has glyphs for {examples}, so the plots show boxes in their place. "
        "Install one, such as Noto Sans CJK (fonts-noto-cjk on Debian and Ubuntu).",
        stacklevel=2,
    )
    return tuple(families)


class LabelPlacer:
    """Adds labels greedily, so that none overlaps another or leaves `ax`. The limits must be final."""

    def __init__(self, ax: Axes) -> None:
        self._ax = ax
        self._pixels_per_point = ax.figure.dpi / POINTS_PER_INCH
        self._occupied_boxes: list[Bbox] = []

    def add_label(
        self, text: str, position: np.ndarray, directions: Sequence[tuple[float, float]], **properties: Any
    ) -> bool:
        """Draw `text` beside `position` in the first free one of `directions`. Return False if none is."""
        label = self._ax.annotate(
            text,
            (position[0], position[1]),
            xytext=(0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            in_layout=False,
            zorder=6,
            path_effects=[
                withStroke(linewidth=2, foreground="white")
            ],  # an outline hides fewer points than a box
            **{"color": FOREGROUND_COLOR, **get_literal_text_properties([text]), **properties},
        )
        centered_box = label.get_window_extent().padded(_LABEL_PADDING * self._pixels_per_point)
        for direction in directions:
            offset = np.multiply(centered_box.size, direction) / 2
            box = centered_box.translated(*offset)
            is_inside = self._ax.bbox.contains(*box.min) and self._ax.bbox.contains(*box.max)
            if is_inside and not box.count_overlaps(self._occupied_boxes):
                self._occupied_boxes.append(box)
                label.set_position(tuple(offset / self._pixels_per_point))
                return True
        label.remove()
        return False
