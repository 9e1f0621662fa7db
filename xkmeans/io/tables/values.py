"""From parsed cells to values: the decimal mark, units, percentages, and codes for a missing value.

Each column of each file determines its own decimal mark. Other columns never change a value; if they
contradict a default, that is an error.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...utils.keywords import format_option
from ...utils.system import get_core_count
from ...utils.text import format_count, format_list
from ..cell_types import is_numeric_type
from .numbers import ParsedNumbers, count_matches, parse_numbers, split_unit
from .raw_table import RawTable, ReadOptions, SourceFile, convert_to_text, is_nested, is_text

_MAGNITUDE_SAMPLE_SIZE = 1000
_USUAL_SENTINEL = re.compile(r"-99|-9{3,}(\.9+)?|9{3,}")
_SENTINEL_RATIO = 3  # a sentinel exceeds the magnitude or the range of the other values by this factor
_MIN_VALUES_BESIDE_SENTINEL = 20  # fewer values do not establish their range
# The two readings of a number without a percent sign differ by a factor of 100. This is its square root.
_PERCENT_RATIO = 10
_OTHER_MARK = {".": ",", ",": "."}
_DASH = r"^\s*[-–—]\s*$"
_ACCOUNTING_ZERO = " -   "  # Excel's Comma Style writes 0.00 to CSV in this form


@dataclass(frozen=True)
class NumberFormat:
    """How a column's numbers were written. A model applies it where a new file is ambiguous."""

    decimal: str | None = None  # None if no cell showed the mark, or if the files differed
    unit: str | None = None
    is_percent: bool = False
    magnitude: float = 0.0  # the median absolute value, without zeros
    minimum: float = 0.0
    maximum: float = 0.0


FittedFormats: TypeAlias = Mapping[str, NumberFormat | None]  # those that a model has saved, by column


@dataclass(frozen=True)
class NumericColumn:
    values: np.ndarray  # float64, NaN where missing
    number_format: NumberFormat
    has_ambiguous_dash: bool = False  # a dash was read as missing, but no other cell is 0
    is_blank_zero: bool = False

    def fill_with_zeros(self) -> "NumericColumn":
        return NumericColumn(np.nan_to_num(self.values), self.number_format, is_blank_zero=True)


def parse_columns(table: RawTable, names: Sequence[str]) -> dict[str, ParsedNumbers]:
    def parse_column(name: str) -> ParsedNumbers:
        cells = table.columns[name]
        if isinstance(cells, list) or is_nested(cells):
            options_text = f"{format_option('tags')} or {format_option('vector')}"
            raise ValueError(f"Column {name!r} holds lists, not numbers. Read it with {options_text}.")
        if pa.types.is_boolean(cells.type):
            cells = pc.cast(cells, pa.int8())
        if not is_numeric_type(cells.type):
            cells = _replace_zero_dashes(convert_to_text(cells), table.options)
        return parse_numbers(cells, table.options.missing)

    with ThreadPoolExecutor(get_core_count()) as pool:
        return dict(zip(names, pool.map(parse_column, names), strict=True))


def _replace_zero_dashes(text: pa.ChunkedArray, options: ReadOptions) -> pa.ChunkedArray:
    """Replace each dash that stands for 0, as in accounting formats. Other dashes are missing values."""
    if "-" in options.not_missing:
        return pc.replace_substring_regex(text, _DASH, "0")
    is_zero = pc.equal(text, _ACCOUNTING_ZERO)
    # Comma Style pads a number with one space. With more, the padding only aligns the table.
    if "-" in options.missing or not pc.any(is_zero).as_py() or count_matches(text, r"\d  +$|^  "):
        return text
    return pc.if_else(is_zero, "0", text)


def read_numbers(table: RawTable, names: Sequence[str]) -> dict[str, NumericColumn]:
    return resolve_columns(table, parse_columns(table, names), {})


def resolve_columns(
    table: RawTable, parsed_columns: Mapping[str, ParsedNumbers], fitted_formats: FittedFormats
) -> dict[str, NumericColumn]:
    """Convert parsed columns to values. `fitted_formats` is empty, unless the rows are read for a model."""
    columns = {}
    units = {}
    for name, parsed in parsed_columns.items():
        columns[name], units[name] = _remove_unit(table, name, parsed, fitted_formats.get(name))

    values = {name: np.empty(len(table)) for name in columns}
    formats = {name: fitted_formats.get(name) or NumberFormat() for name in columns}
    marks: dict[str, set[str | None]] = {name: set() for name in columns}
    for file, rows in table.iterate_files():
        parts = [
            _ColumnPart(table, file, rows.start, name, parsed[rows], formats[name])
            for name, parsed in columns.items()
        ]
        # Map each decimal mark to a column that requires it, unless the model expects it in that column.
        sources = {mark: part for part in parts for mark in part.parsed.decimal_marks - {part.fitted.decimal}}
        for part in parts:
            mark = table.options.decimal or part.infer_decimal_mark(sources)
            marks[part.name].add(mark)
            values[part.name][rows] = part.scale_percentages(part.parsed.get_values(mark or "."))

    resolved = {}
    for name, numbers in values.items():
        known_marks = marks[name] - {None}
        decimal = known_marks.pop() if len(known_marks) == 1 else None
        extremes = (float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers)))
        is_percent = bool(columns[name].is_percent.any())
        saved_format = NumberFormat(decimal, units[name], is_percent, _estimate_magnitude(numbers), *extremes)
        resolved[name] = NumericColumn(numbers, saved_format, _has_ambiguous_dash(table, name, numbers))
    return resolved


def _has_ambiguous_dash(table: RawTable, name: str, values: np.ndarray) -> bool:
    if "-" in table.options.missing or not is_text(table.columns[name]) or (values == 0).any():
        return False
    return count_matches(table.get_text(name, np.flatnonzero(np.isnan(values))), _DASH) > 0


def check_no_sentinel(table: RawTable, columns: Mapping[str, NumericColumn], fitted: FittedFormats) -> None:
    """Raise ValueError if an extreme value looks like a code for a missing value.

    That is a usual code such as -9999 that is far from the rest of one column, or any value that is
    repeated, and far from the rest, in several columns.
    """
    accepted = parse_numbers(pa.array(table.options.not_missing, pa.string())).get_values(".")
    names_by_extreme = defaultdict(list)
    for name, column in columns.items():
        for extreme in {column.number_format.minimum, column.number_format.maximum} - {0, *accepted}:
            names_by_extreme[extreme].append(name)
    for extreme, names in names_by_extreme.items():
        text = f"{extreme:.15g}"
        is_usual = _USUAL_SENTINEL.fullmatch(text) is not None
        if len(names) == 1 and not is_usual:
            continue
        far_names = [name for name in names if _is_far(columns[name], extreme, is_usual, fitted.get(name))]
        if len(far_names) >= (1 if is_usual else 2):
            cell = table.describe_cell(far_names[0], int(np.argmax(columns[far_names[0]].values == extreme)))
            raise ValueError(
                f"The value {cell} is far from the other values of {format_list(far_names)}, "
                f"so it may be a code for a missing value. Add {format_option('missing', text)} if it is, "
                f"or {format_option('not_missing', text)} if it is a measurement."
            )


def _is_far(column: NumericColumn, extreme: float, is_usual_code: bool, fitted: NumberFormat | None) -> bool:
    """Whether `extreme` is far from the other values, and from those that a model was `fitted` on."""
    is_extreme = column.values == extreme
    others = column.values[~is_extreme & ~np.isnan(column.values)]
    has_range = fitted is not None or len(others) >= _MIN_VALUES_BESIDE_SENTINEL
    if fitted is not None:
        others = np.append(others, [fitted.minimum, fitted.maximum])
    if is_usual_code:
        return bool(len(others) and (others / extreme).max() < 1 / _SENTINEL_RATIO)
    if not has_range or is_extreme.sum() < 2:
        return False
    return bool(0 < _SENTINEL_RATIO * np.ptp(others) < np.abs(others - extreme).min())


@dataclass(frozen=True)
class _ColumnPart:
    """The cells of one column in one file."""

    table: RawTable
    file: SourceFile
    first_row: int
    name: str
    parsed: ParsedNumbers
    fitted: NumberFormat

    def infer_decimal_mark(self, sources: Mapping[str, "_ColumnPart"]) -> str | None:
        """Return the decimal mark, or None if no cell requires one and no value depends on one.

        `sources` has, for each decimal mark, a column of the same file that requires it.
        """
        marks = sorted(self.parsed.decimal_marks)
        if not self.parsed.is_ambiguous.any():
            return marks[0] if len(marks) == 1 else None
        if marks:
            mark = min(marks, key=lambda mark: self.parsed.requires_mark(mark).sum())
            problem = self._find_conflict(mark)
        else:
            mark = self.fitted.decimal or "."
            problem = self._find_ambiguity(mark, sources)
        if problem:
            raise ValueError(
                f"Column {self.name!r} has {self._describe_first(self.parsed.is_ambiguous)}, {problem}. Name "
                f"the decimal mark with {format_option('decimal', '.')} or {format_option('decimal', ',')}."
            )
        return mark

    def _find_conflict(self, mark: str) -> str | None:
        """Describe what contradicts `mark`, the rarest decimal mark that the cells require, if anything."""
        cell = self._describe_first(self.parsed.requires_mark(mark))
        if len(self.parsed.decimal_marks) == 2 or self._is_likely_typo(mark):
            return f"but also {cell}, which may need correcting"
        if self.fitted.decimal not in (None, mark):
            return f"but {cell} contradicts the decimal mark {self.fitted.decimal!r} of the fitted data"
        return None

    def _find_ambiguity(self, mark: str, sources: Mapping[str, "_ColumnPart"]) -> str | None:
        """Describe why the default `mark` is unsafe where no cell requires a mark, if it is."""
        problem = "whose separator could mark decimals or thousands"
        is_unresolved = any(map(self._has_separator, self.file.ambiguous_separators))
        if self.fitted.decimal is None and is_unresolved and not self._has_grouped_amounts():
            return problem
        if mark not in sources and (other := sources.get(_OTHER_MARK[mark])):
            cell = other._describe_first(other.parsed.requires_mark(_OTHER_MARK[mark]))
            return f"{problem}, and column {other.name!r} has {cell}"
        return None

    def _has_separator(self, separator: str) -> bool:
        """Whether an ambiguous cell contains `separator`, and so is larger if that groups thousands."""
        as_thousands = np.abs(self.parsed.get_values(_OTHER_MARK[separator]))
        return bool((as_thousands > np.abs(self.parsed.get_values(separator))).any())

    def _has_grouped_amounts(self) -> bool:
        """Whether the ambiguous cells are like $3,341, in a currency that is written with a decimal point."""
        text = self.table.get_text(self.name, self.first_row + np.flatnonzero(self.parsed.is_ambiguous))
        return count_matches(text, r"[$£¥][\s(-]*\d+,") == len(text)

    def _is_likely_typo(self, mark: str) -> bool:
        """Whether only a minority of cells such as 3,1 requires `mark`, which would make 1.234 mean 1234."""
        thousands = _OTHER_MARK[mark]
        is_default = mark == "." and thousands not in self.file.ambiguous_separators
        if is_default or mark == self.fitted.decimal or not self._has_separator(thousands):
            return False
        requires_mark = self.parsed.requires_mark(mark)
        if requires_mark.sum() >= self.parsed.is_ambiguous.sum():
            return False
        evidence = self.table.get_text(self.name).take(self.first_row + np.flatnonzero(requires_mark))
        return not pc.any(pc.match_substring(evidence, thousands)).as_py()  # 1.234,5 is no typing error

    def scale_percentages(self, values: np.ndarray) -> np.ndarray:
        """Convert 12% to 0.12, which is the value of that cell in a workbook."""
        is_percent = self.parsed.is_percent
        fitted = self.fitted
        if not is_percent.any() and not fitted.is_percent:
            return values
        percent_magnitude = _estimate_magnitude(values[is_percent]) or 100 * fitted.magnitude
        plain_magnitude = _estimate_magnitude(values[~is_percent])
        if not fitted.is_percent and fitted.magnitude > max(1, percent_magnitude / _PERCENT_RATIO):
            raise ValueError(
                f"Column {self.name!r} has {self._describe_first(is_percent)}, but the model was fitted on "
                f"values such as {fitted.magnitude:g}, without a percent sign. Remove the signs."
            )
        # Among values such as 15%, a plain 12 means 12%, and a plain 0.12 is already a fraction.
        lacks_sign = 0 < percent_magnitude < _PERCENT_RATIO * plain_magnitude
        if not lacks_sign and not is_percent.any() and plain_magnitude > 1 >= fitted.maximum:
            raise ValueError(
                f"Column {self.name!r} has {self._describe_first(np.abs(values) > 1)}, but the model was "
                "fitted on percentages. Write the values with a percent sign."
            )
        return np.where(is_percent | lacks_sign, values / 100, values)

    def _describe_first(self, mask: np.ndarray) -> str:
        return self.table.describe_cell(self.name, self.first_row + int(np.argmax(mask)))


def _remove_unit(
    table: RawTable, name: str, parsed: ParsedNumbers, fitted: NumberFormat | None
) -> tuple[ParsedNumbers, str | None]:
    """Return a column without any unit, and the unit. Other text and mixed currencies are errors."""
    unit = None
    cells = table.columns[name]
    if is_text(cells) and (split := split_unit(cells, parsed)):
        text, unit = split
        if fitted is not None and fitted.unit != unit:
            cell = table.describe_cell(name, int(np.argmax(parsed.is_non_numeric)))
            expected = f"the unit {fitted.unit!r}" if fitted.unit else "no unit"
            raise ValueError(f"Column {name!r} has {cell}, but the model was fitted with {expected}.")
        parsed = parse_numbers(_replace_zero_dashes(text, table.options), table.options.missing)
    if parsed.is_non_numeric.any():
        raise ValueError(_describe_text_cells(table, name, parsed, is_required=fitted is not None))
    if len(parsed.currencies) > 1:
        raise ValueError(
            f"Column {name!r} mixes the currencies {format_list(parsed.currencies)}. Convert its amounts to "
            f"one currency, or leave it out with {format_option('exclude', name)}."
        )
    return parsed, unit


def _describe_text_cells(table: RawTable, name: str, parsed: ParsedNumbers, is_required: bool) -> str:
    """Describe the text in a column of numbers, and the remedies. A model requires all of its columns."""
    rows = np.flatnonzero(parsed.is_non_numeric)
    first_text, *other_texts = pc.unique(table.get_text(name, rows)).to_pylist()
    others = f" (and {format_count(len(rows) - 1, 'more cell')} of text)" if len(rows) > 1 else ""
    if other_texts:
        others = f", and other rows have {format_list(list(map(repr, other_texts)), 4)}"
    remedy = f"Correct it, or count it as blank with {format_option('missing', first_text)}"
    if not is_required:
        if len(rows) > np.count_nonzero(parsed.is_number):
            remedy = f"Cluster it as categories with {format_option('categorical', name)}"
        remedy += f", or leave the column out with {format_option('exclude', name)}"
    location = table.describe_row_location(rows[0])
    return f"Column {name!r} should hold numbers, but {location} has {first_text!r}{others}. {remedy}."


def _estimate_magnitude(values: np.ndarray) -> float:
    """Return the median absolute value of a sample of the non-zero values, or 0 if there are none."""
    magnitudes = np.abs(values[:: len(values) // _MAGNITUDE_SAMPLE_SIZE + 1])
    magnitudes = magnitudes[magnitudes > 0]
    return float(np.quantile(magnitudes, 0.5)) if len(magnitudes) else 0.0
