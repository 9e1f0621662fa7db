"""From parsed cells to values: the decimal mark, units, percentages, and codes for a missing value.

Each column of each file determines its own decimal mark. Other columns never change a value; if they
contradict a default, that is an error.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...utils.keywords import format_option
from ...utils.system import get_core_count
from ...utils.text import format_count, format_list
from ..cell_types import is_numeric_type
from .numbers import ParsedNumbers, count_matches, find_currencies, parse_numbers, split_unit
from .raw_table import RawTable, ReadOptions, SourceFile, convert_to_text, is_nested, is_text

_MAGNITUDE_SAMPLE_SIZE = 1000
# Text among numbers counts as typing errors in this many cells, or in one cell for this many numbers.
_MAX_TYPO_COUNT = 3
_NUMBERS_PER_TYPO = 10
_USUAL_SENTINEL = re.compile(r"-99|-9{3,}(\.9+)?|9{3,}")
_SENTINEL_RATIO = 3  # a sentinel exceeds the magnitude or the range of the other values by this factor
_MIN_VALUES_BESIDE_SENTINEL = 20  # fewer values do not establish their range
# The two readings of a number without a percent sign differ by a factor of 100. This is its square root.
_PERCENT_RATIO = 10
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


@dataclass(frozen=True)
class NumericColumn:
    values: np.ndarray  # float64, NaN where missing
    number_format: NumberFormat
    has_ambiguous_dash: bool = False  # a dash was read as missing, but no other cell is 0

    def fill_with_zeros(self) -> "NumericColumn":
        return replace(self, values=np.nan_to_num(self.values), has_ambiguous_dash=False)


def parse_columns(table: RawTable, names: Sequence[str], options: ReadOptions) -> dict[str, ParsedNumbers]:
    def parse_column(name: str) -> ParsedNumbers:
        cells = table.columns[name]
        if isinstance(cells, list) or is_nested(cells):
            options_text = f"{format_option('tags')} or {format_option('vector')}"
            raise ValueError(f"Column {name!r} holds lists, not numbers. Read it with {options_text}.")
        if pa.types.is_boolean(cells.type):
            cells = pc.cast(cells, pa.int8())
        if not is_numeric_type(cells.type):
            cells = _replace_zero_dashes(convert_to_text(cells), options)
        return parse_numbers(cells, options.missing)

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


def is_mostly_numeric(parsed: ParsedNumbers) -> bool:
    """Whether the non-numeric cells are few enough to be typing errors."""
    number_count = np.count_nonzero(parsed.is_number)
    max_count = max(1, min(_MAX_TYPO_COUNT, number_count / 2), number_count / _NUMBERS_PER_TYPO)
    return bool(np.count_nonzero(parsed.is_non_numeric) <= max_count)


def resolve_columns(
    table: RawTable,
    parsed_columns: Mapping[str, ParsedNumbers],
    options: ReadOptions,
    fitted_formats: Mapping[str, NumberFormat | None] | None = None,
) -> dict[str, NumericColumn]:
    """Convert parsed columns to values. `fitted_formats` are the formats that a model has saved."""
    fitted_formats = fitted_formats or {}
    columns = dict(parsed_columns)
    units = {}
    for name, parsed in parsed_columns.items():
        if parsed.is_non_numeric.any():
            columns[name], units[name] = _remove_unit(table, name, parsed, options, fitted_formats.get(name))

    chunks: dict[str, list[np.ndarray]] = {name: [] for name in columns}
    marks: dict[str, set[str | None]] = {name: set() for name in columns}
    for file, rows in table.iterate_files():
        column_slices = [
            _ColumnSlice(table, file, rows.start, name, parsed[rows], fitted_formats.get(name))
            for name, parsed in columns.items()
        ]
        # Map each decimal mark to a column that requires it, unless the model expects it in that column.
        evidence_columns = {
            mark: column_slice
            for column_slice in column_slices
            for mark in column_slice.decimal_marks - {column_slice.fitted_decimal}
        }
        for column_slice in column_slices:
            mark = options.decimal or column_slice.infer_decimal_mark(evidence_columns)
            marks[column_slice.name].add(mark)
            chunks[column_slice.name].append(
                column_slice.scale_percentages(column_slice.parsed.get_values(mark or "."))
            )

    resolved = {}
    for name, parsed in columns.items():
        values = np.concatenate(chunks.pop(name))
        known_marks = marks[name] - {None}
        decimal = known_marks.pop() if len(known_marks) == 1 else None
        extremes = (float(np.fmin.reduce(values)), float(np.fmax.reduce(values)))
        is_percent = bool(parsed.is_percent.any())
        number_format = NumberFormat(
            decimal, units.get(name), is_percent, _estimate_magnitude(values), *extremes
        )
        if not parsed.is_plain and len(currencies := find_currencies(table.get_text(name))) > 1:
            raise ValueError(
                f"Column {name!r} mixes the currencies {format_list(currencies)}. Convert its amounts to one "
                f"currency, or leave it out with {format_option('exclude', name)}."
            )
        has_ambiguous_dash = _has_ambiguous_dash(table, name, values, options)
        resolved[name] = NumericColumn(values, number_format, has_ambiguous_dash)
    return resolved


def _has_ambiguous_dash(table: RawTable, name: str, values: np.ndarray, options: ReadOptions) -> bool:
    if "-" in options.missing or not is_text(table.columns[name]) or (values == 0).any():
        return False
    return count_matches(table.get_text(name, np.flatnonzero(np.isnan(values))), _DASH) > 0


def check_no_sentinel(
    table: RawTable,
    columns: Mapping[str, NumericColumn],
    options: ReadOptions,
    fitted_formats: Mapping[str, NumberFormat | None],
) -> None:
    """Raise ValueError if an extreme value looks like a code for a missing value.

    That is a usual code such as -9999 that is far from the rest of one column, or any value that is
    repeated, and far from the rest, in several columns.
    """
    accepted = parse_numbers(pa.array(options.not_missing, pa.string())).get_values(".")
    names_by_extreme = defaultdict(list)
    for name, column in columns.items():
        for extreme in {column.number_format.minimum, column.number_format.maximum} - {0, *accepted}:
            names_by_extreme[extreme].append(name)
    for extreme, names in names_by_extreme.items():
        text = f"{extreme:.15g}"
        is_usual = _USUAL_SENTINEL.fullmatch(text) is not None
        if len(names) == 1 and not is_usual:
            continue
        far_names = [
            name
            for name in names
            if _is_far(columns[name].values, extreme, is_usual, fitted_formats.get(name))
        ]
        if len(far_names) >= (1 if is_usual else 2):
            cell = table.describe_cell(far_names[0], int(np.argmax(columns[far_names[0]].values == extreme)))
            raise ValueError(
                f"The value {cell} is far from the other values of {format_list(far_names)}, "
                f"so it may be a code for a missing value. Add {format_option('missing', text)} if it is, "
                f"or {format_option('not_missing', text)} if it is a measurement."
            )


def _is_far(values: np.ndarray, extreme: float, is_usual_code: bool, fitted: NumberFormat | None) -> bool:
    """Whether `extreme` is far from the other `values`, and from those that a model was `fitted` on."""
    is_extreme = values == extreme
    others = values[~is_extreme & ~np.isnan(values)]
    has_range = fitted is not None or len(others) >= _MIN_VALUES_BESIDE_SENTINEL
    if fitted is not None:
        others = np.append(others, [fitted.minimum, fitted.maximum])
    if is_usual_code:
        return bool(len(others) and (others / extreme).max() < 1 / _SENTINEL_RATIO)
    if not has_range or is_extreme.sum() < 2:
        return False
    return bool(0 < _SENTINEL_RATIO * np.ptp(others) < np.abs(others - extreme).min())


@dataclass(frozen=True)
class _ColumnSlice:
    """The cells of one column in one file."""

    table: RawTable
    file: SourceFile
    first_row: int
    name: str
    parsed: ParsedNumbers
    fitted: NumberFormat | None

    @property
    def decimal_marks(self) -> set[str]:
        return self.parsed.decimal_marks

    @property
    def fitted_decimal(self) -> str | None:
        return self.fitted.decimal if self.fitted else None

    def infer_decimal_mark(self, evidence_columns: Mapping[str, "_ColumnSlice"]) -> str | None:
        """Return the decimal mark, or None if no cell requires one and no value depends on one."""
        marks = sorted(self.decimal_marks)
        is_ambiguous = self.parsed.is_ambiguous
        if not is_ambiguous.any():
            return marks[0] if len(marks) == 1 else None
        if not marks:
            return self._get_default_mark(evidence_columns)

        rarest_mark = min(marks, key=lambda mark: self.parsed.requires_mark(mark).sum())
        if len(marks) == 2 or self._is_likely_typo(rarest_mark):
            conflict = f"also {self._describe_first(self.parsed.requires_mark(rarest_mark))}"
        elif self.fitted_decimal not in (None, rarest_mark):
            conflict = (
                f"{self._describe_first(self.parsed.requires_mark(rarest_mark))} contradicts the decimal "
                f"mark {self.fitted_decimal!r} of the data that the model was fitted on"
            )
        else:
            return rarest_mark
        raise ValueError(
            f"Column {self.name!r} has {self._describe_first(is_ambiguous)}, but {conflict}. "
            f"Correct the cell, or name the decimal mark with {_format_decimal_options()}."
        )

    def _get_default_mark(self, evidence_columns: Mapping[str, "_ColumnSlice"]) -> str:
        """Return the mark for a column in which no cell requires one: the model's, or else a point."""
        cell = self._describe_first(self.parsed.is_ambiguous)
        message = f"Column {self.name!r} has {cell}, whose separator could mark decimals or thousands"
        hint = f"Name the decimal mark with {_format_decimal_options()}."
        is_unresolved = any(map(self._has_separator, self.file.ambiguous_separators))
        if self.fitted_decimal is None and is_unresolved and not self._has_grouped_amounts():
            raise ValueError(f"{message}. {hint}")
        mark = self.fitted_decimal or "."
        other_mark = _get_other_mark(mark)
        if other_mark in evidence_columns and mark not in evidence_columns:
            other = evidence_columns[other_mark]
            evidence = other._describe_first(other.parsed.requires_mark(other_mark))
            raise ValueError(f"{message}, and column {other.name!r} has {evidence}. {hint}")
        return mark

    def _has_separator(self, separator: str) -> bool:
        """Whether an ambiguous cell contains `separator`, and so is larger if that groups thousands."""
        as_thousands = np.abs(self.parsed.get_values(_get_other_mark(separator)))
        return bool((as_thousands > np.abs(self.parsed.get_values(separator))).any())

    def _has_grouped_amounts(self) -> bool:
        """Whether the ambiguous cells are like $3,341, in a currency that is written with a decimal point."""
        text = self.table.get_text(self.name, self.first_row + np.flatnonzero(self.parsed.is_ambiguous))
        return count_matches(text, r"[$£¥][\s(-]*\d+,") == len(text)

    def _is_likely_typo(self, mark: str) -> bool:
        """Whether only a minority of cells such as 3,1 requires `mark`, which would make 1.234 mean 1234."""
        thousands = _get_other_mark(mark)
        is_default = mark == "." and thousands not in self.file.ambiguous_separators
        if is_default or mark == self.fitted_decimal or not self._has_separator(thousands):
            return False
        requires_mark = self.parsed.requires_mark(mark)
        if requires_mark.sum() >= self.parsed.is_ambiguous.sum():
            return False
        evidence = self.table.get_text(self.name).take(self.first_row + np.flatnonzero(requires_mark))
        return not pc.any(pc.match_substring(evidence, thousands)).as_py()  # 1.234,5 is no typing error

    def scale_percentages(self, values: np.ndarray) -> np.ndarray:
        """Convert 12% to 0.12, which is the value of that cell in a workbook."""
        is_percent = self.parsed.is_percent
        fitted = self.fitted or NumberFormat()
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


def _format_decimal_options() -> str:
    return f"{format_option('decimal', '.')} or {format_option('decimal', ',')}"


def _get_other_mark(mark: str) -> str:
    return "," if mark == "." else "."


def _remove_unit(
    table: RawTable, name: str, parsed: ParsedNumbers, options: ReadOptions, fitted: NumberFormat | None
) -> tuple[ParsedNumbers, str | None]:
    """Parse a column again without its unit, and return both. Raise ValueError for any other text."""
    unit = None
    cells = table.columns[name]
    if is_text(cells) and (split := split_unit(cells, parsed)):
        text, unit = split
        if fitted is not None and fitted.unit != unit:
            cell = table.describe_cell(name, int(np.argmax(parsed.is_non_numeric)))
            expected = f"the unit {fitted.unit!r}" if fitted.unit else "no unit"
            raise ValueError(
                f"Column {name!r} has {cell}, but the model was fitted on values with {expected}."
            )
        parsed = parse_numbers(_replace_zero_dashes(text, options), options.missing)
    rows = np.flatnonzero(parsed.is_non_numeric)
    if not len(rows):
        return parsed, unit

    first_text, *other_texts = pc.unique(table.get_text(name, rows)).to_pylist()
    others = f" (and {format_count(len(rows) - 1, 'more cell')} of text)" if len(rows) > 1 else ""
    if other_texts:
        others = f", and other rows have {format_list(list(map(repr, other_texts)), 4)}"
    remedy = f"Correct it, or count it as blank with {format_option('missing', first_text)}"
    if fitted is None:  # a model needs all of its columns
        if len(rows) > np.count_nonzero(parsed.is_number):
            remedy = f"Cluster it as categories with {format_option('categorical', name)}"
        remedy += f", or leave the column out with {format_option('exclude', name)}"
    location = table.describe_row_location(rows[0])
    raise ValueError(
        f"Column {name!r} should hold numbers, but {location} has {first_text!r}{others}. {remedy}."
    )


def _estimate_magnitude(values: np.ndarray) -> float:
    """Return the median absolute value of a sample of the non-zero values, or 0 if there are none."""
    magnitudes = np.abs(values[:: len(values) // _MAGNITUDE_SAMPLE_SIZE + 1])
    magnitudes = magnitudes[magnitudes > 0]
    return float(np.quantile(magnitudes, 0.5)) if len(magnitudes) else 0.0
