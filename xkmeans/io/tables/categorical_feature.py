"""The one-hot encoding of a categorical column."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow.compute as pc

from ...utils.keywords import format_option
from .raw_table import RawTable, is_nested
from .spellings import make_spelling_key

# The value of a one-hot column. Two levels are then 0.92 apart; two standardized values are typically 1.41.
# From 0.7, random levels can determine the clusters. Below 0.63, informative ones count too little.
ONE_HOT_SCALE = 0.65
_OTHER_LEVEL = "(other)"
BLANK_LEVEL = "(blank)"
MAX_LEVELS = 50
_MIN_LEVEL_SHARE = 0.005
# NA, none and unknown are not listed, because they are often real levels.
_MISSING_SPELLINGS = {"nan", "null", "n/a", "#n/a", "<na>", "?", "\\n"}
# The spellings of (false, true) that different programs write.
_FLAG_SPELLINGS = (("false", "true"), ("0", "1"), ("no", "yes"), ("n", "y"), ("f", "t"), ("falsch", "wahr"))
_INTEGER_WITH_FRACTION = re.compile(r"(-?\d+)[.,]0{1,2}")  # pandas writes the code 3 as 3.0 beside blanks


@dataclass(frozen=True)
class CategoricalColumn:
    levels: list[str]  # each in its most frequent spelling
    codes: np.ndarray  # each row's index in `levels`; -1 if missing

    def add_blank_level(self) -> "CategoricalColumn":
        """Return the column with its missing cells as a level of their own."""
        codes = np.where(self.codes < 0, len(self.levels), self.codes)
        return CategoricalColumn([*self.levels, BLANK_LEVEL], codes)


def read_categories(table: RawTable, name: str, exact_names: bool = False) -> CategoricalColumn:
    if is_nested(table.columns[name]):
        raise ValueError(f"Column {name!r} holds lists, not levels. Read it with {format_option('tags')}.")
    encoded = pc.dictionary_encode(table.get_text(name)).combine_chunks()
    spellings = encoded.dictionary.to_pylist()
    indices = np.asarray(encoded.indices.fill_null(len(spellings)))
    counts = np.bincount(indices, minlength=len(spellings))
    missing_spellings = get_missing_spellings(table.options.missing)

    levels: list[str] = []
    key_codes: dict[str, int] = {}
    spelling_codes = np.full(len(spellings) + 1, -1)
    for index in sorted(range(len(spellings)), key=lambda index: (-counts[index], spellings[index])):
        level = unicodedata.normalize("NFC", spellings[index])
        if match := _INTEGER_WITH_FRACTION.fullmatch(level):
            level = match[1]
        if level.lower() in missing_spellings:
            continue
        key = _make_level_key(level, exact_names)
        if key not in key_codes:
            key_codes[key] = len(levels)
            levels.append(key if key in ("true", "false") else level)
        spelling_codes[index] = key_codes[key]
    return CategoricalColumn(levels, spelling_codes[indices])


def get_missing_spellings(missing: Sequence[str]) -> set[str]:
    """Return the lower-case spellings of a missing category, including those in `missing`."""
    return _MISSING_SPELLINGS | {spelling.strip().lower() for spelling in missing}


def _make_level_key(level: str, exact_names: bool) -> str:
    if level.lower() in ("true", "false"):  # each file format has its own spelling of a boolean
        return level.lower()
    if exact_names:
        return level
    return "no" if level.lower() == "no" else make_spelling_key(level)


def _translate_flags(column: CategoricalColumn, fitted_levels: Sequence[str]) -> CategoricalColumn:
    """Respell a flag as in `fitted_levels`, such as 1 as true. Return any other column unchanged."""
    spellings = _find_flag_spellings(column.levels)
    fitted_spellings = _find_flag_spellings(fitted_levels)
    if spellings is None or fitted_spellings is None or spellings == fitted_spellings:
        return column
    by_value = {fitted_spellings.index(level.lower()): level for level in fitted_levels}
    levels = [by_value.get(spellings.index(level.lower()), level) for level in column.levels]
    return CategoricalColumn(levels, column.codes)


def _find_flag_spellings(levels: Sequence[str]) -> tuple[str, str] | None:
    lower_levels = {level.lower() for level in levels}
    if len(lower_levels) < len(levels):  # Y and y are distinct codes
        return None
    return next((pair for pair in _FLAG_SPELLINGS if lower_levels <= set(pair)), None)


@dataclass(frozen=True)
class CategoricalFeature:
    """One matrix column per level. A missing level is encoded as the overall shares of the levels.

    If rare levels were pooled, the last level is "(other)", and unseen levels belong to it.
    Otherwise they count as missing.
    """

    name: str
    levels: tuple[str, ...]
    shares: tuple[float, ...]
    has_other_level: bool = False
    exact_names: bool = False

    @classmethod
    def fit(cls, name: str, column: CategoricalColumn, weights: np.ndarray | None, exact_names: bool) -> Self:
        is_present = column.codes >= 0
        if not is_present.any():
            raise ValueError(f"Column {name!r} has no values.")
        totals = np.bincount(column.codes[is_present], None if weights is None else weights[is_present])
        shares = totals / totals.sum()
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        frequent_count = min(MAX_LEVELS, int(np.count_nonzero(shares >= _MIN_LEVEL_SHARE)))
        if not frequent_count:
            raise ValueError(
                f"Column {name!r} has {len(order):,} levels, and none covers {_MIN_LEVEL_SHARE:.1%} of the "
                f"rows. Group its levels, or remove it from {format_option('categorical')}."
            )
        has_other_level = len(order) > frequent_count + 1  # a single rare level keeps its name
        codes = order[:frequent_count] if has_other_level else order
        levels = [column.levels[code] for code in codes]
        level_shares = shares[codes].tolist()
        if has_other_level:
            levels.append(_OTHER_LEVEL)
            level_shares.append(float(shares[order[frequent_count:]].sum()))
        return cls(name, tuple(levels), tuple(level_shares), has_other_level, exact_names)

    @property
    def columns(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels]

    def read_column(self, table: RawTable, name: str) -> CategoricalColumn:
        """Read the column `name` of new rows, with flags and blanks spelled as in the fit."""
        column = read_categories(table, name, self.exact_names)
        column = _translate_flags(column, [level for level in self.levels if level != BLANK_LEVEL])
        return column.add_blank_level() if BLANK_LEVEL in self.levels else column

    def encode_levels(self, column: CategoricalColumn) -> np.ndarray:
        """Return each row's index in `levels`, or -1 if it is missing, or new without an "(other)" level."""
        key_codes = {_make_level_key(level, self.exact_names): code for code, level in enumerate(self.levels)}
        unseen_code = len(self.levels) - 1 if self.has_other_level else -1
        keys = (_make_level_key(level, self.exact_names) for level in column.levels)
        codes = [key_codes.get(key, unseen_code) for key in keys]
        return np.array([*codes, -1])[column.codes]

    def transform(self, codes: np.ndarray) -> np.ndarray:
        """One-hot encode the result of `encode_levels` as an array (rows, levels)."""
        encodings = np.vstack([np.eye(len(self.levels)), self.shares])
        return (ONE_HOT_SCALE * encodings)[codes]
