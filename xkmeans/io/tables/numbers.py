"""Parsing numbers as people write them: 1,234.5 and 1 234,5 and (12) and $5."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...utils.caching import cached_property
from ..cell_types import is_numeric_type

_MISSING_SPELLINGS = (
    *("", "-", "--", "---", "–", "—", ".", "..", "...", "?", "\\n", "na", "n/a", "n.a.", "n.a", "<na>"),
    *("nan", "-nan", "nat", "null", "(null)", "none", "nil", "missing", "unknown", "(blank)", "无", "缺失"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)

_CURRENCY_SYMBOL = r"(?:US|AU|CA|HK|NZ|MX|[ACRS])?\$|\p{Sc}"
_CURRENCY_CODE = r"USD|EUR|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD|NZD|BRL|MXN|SEK|NOK|DKK|PLN|CZK|kr\.?|zł|Kč|元|円"
_CURRENCY_SYNONYMS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹", "BRL": "R$", "kr.": "kr"}
_CURRENCY_SYNONYMS |= dict.fromkeys(["JPY", "CNY", "RMB", "元", "円"], "¥")
_CURRENCY = f"{_CURRENCY_SYMBOL}|{_CURRENCY_CODE}"

# Regular expressions and their replacements, applied in order.
_NORMALIZATIONS = (
    ("−", "-"),
    (rf"^(?:{_CURRENCY}) *-$|^- *(?:{_CURRENCY})$", "0"),  # accounting formats write 0 as a dash
    (rf"^([-+(]?)(?:{_CURRENCY_SYMBOL}|(?:{_CURRENCY_CODE}) ) *", r"\1"),  # CAD123 is a part number
    (rf" ?(?:{_CURRENCY}|%)(\)?)$", r"\1"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^(.*\d)-$", r"-\1"),
    (r"^\+", ""),
)
_NUMBER_WITH_UNIT = r"^(?P<number>[-+−]?\d[\d.,]*) ?(?P<unit>[\pL°][\pL°/²³.]{0,9})$"


@dataclass(frozen=True)
class ParsedNumbers:
    """A column's values under each decimal mark; NaN where a cell is not a number under that mark."""

    with_point: np.ndarray
    with_comma: np.ndarray
    is_missing: np.ndarray
    is_percent: np.ndarray  # the cells with a percent sign; their values are not yet divided by 100
    currencies: Sequence[str] = ()

    def __getitem__(self, rows: slice) -> "ParsedNumbers":
        array_names = ("with_point", "with_comma", "is_missing", "is_percent")
        return replace(self, **{name: getattr(self, name)[rows] for name in array_names})

    @cached_property
    def is_number(self) -> np.ndarray:
        return ~(np.isnan(self.with_point) & np.isnan(self.with_comma))

    @property
    def is_non_numeric(self) -> np.ndarray:
        return ~(self.is_number | self.is_missing)

    @property
    def is_ambiguous(self) -> np.ndarray:
        """The cells, such as 1.234, whose value depends on the decimal mark."""
        return (self.with_point < self.with_comma) | (self.with_point > self.with_comma)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that some cell requires."""
        return {mark for mark in ".," if self.requires_mark(mark).any()}

    def has_decimal_points(self) -> bool:
        """Whether some cell requires a decimal point, or is a typed number with a fraction."""
        unambiguous = self.with_point[self.with_point == self.with_comma]
        return "." in self.decimal_marks or bool((unambiguous % 1).any())

    def requires_mark(self, mark: str) -> np.ndarray:
        """Return the mask of the cells that are numbers only under the decimal mark `mark`."""
        return self.is_number & np.isnan(self.with_comma if mark == "." else self.with_point)

    def get_values(self, mark: str) -> np.ndarray:
        """Return the values, with ambiguous cells read under the decimal mark `mark`."""
        preferred = self.with_point if mark == "." else self.with_comma
        alternative = self.with_comma if mark == "." else self.with_point
        return np.where(np.isnan(preferred), alternative, preferred)


def parse_numbers(cells: pa.ChunkedArray | pa.Array, missing: Sequence[str] = ()) -> ParsedNumbers:
    """Parse a column of text, or of typed numbers. Infinity is non-numeric."""
    if is_numeric_type(cells.type):
        # Arrow's direct cast of a decimal is not correctly rounded.
        values = _cast_to_float(cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells)
        parsed = ParsedNumbers(values, values, np.isnan(values), np.zeros(len(cells), bool))
    else:
        parsed = _parse_text(cells, missing)
    is_missing = parsed.is_missing
    # A sentinel such as -999 matches by value, so -999.0 is missing too.
    if numeric_spellings := [spelling for spelling in missing if any(map(str.isdigit, spelling))]:
        sentinels = parse_numbers(pa.array(numeric_spellings)).get_values(".")
        is_missing = is_missing | np.isin([parsed.with_point, parsed.with_comma], sentinels).any(axis=0)
    with_point = np.where(is_missing | np.isinf(parsed.with_point), np.nan, parsed.with_point)
    with_comma = np.where(is_missing | np.isinf(parsed.with_comma), np.nan, parsed.with_comma)
    return replace(parsed, with_point=with_point, with_comma=with_comma, is_missing=is_missing)


def count_matches(text: pa.ChunkedArray, pattern: str) -> int:
    """Count the cells in which the RE2 expression `pattern` is found."""
    return pc.sum(pc.match_substring_regex(text, pattern), min_count=0).as_py()


def split_unit(text: pa.ChunkedArray, parsed: ParsedNumbers) -> tuple[pa.ChunkedArray, str] | None:
    """Split cells such as "51 months" into numbers and their unit. Return None unless most share one unit."""
    has_other_number = (parsed.is_number & (parsed.with_point != 0)).any()  # 900 beside 1.5k
    # The last test avoids compiling `_NUMBER_WITH_UNIT`, which takes milliseconds, for a column of words.
    if has_other_number or not parsed.is_non_numeric.any() or not count_matches(text, r"^\s*[-+−]?\d"):
        return None
    matches = pc.extract_regex(pc.utf8_trim_whitespace(text), _NUMBER_WITH_UNIT)
    suffixes = pc.struct_field(matches, "unit").drop_null()
    units = {_normalize_unit(unit) for unit in pc.unique(suffixes).to_pylist()}
    if len(units) != 1 or 2 * len(suffixes) <= parsed.is_non_numeric.sum():
        return None
    return pc.coalesce(pc.struct_field(matches, "number"), text), units.pop()


def _normalize_unit(unit: str) -> str:
    """Convert a word to its lower-case singular. A symbol is unchanged: ms is not m, and mW is not MW."""
    unit = unit.removesuffix(".")
    if len(unit) > 2:
        unit = unit.lower().removesuffix("s")
    return unit


def _parse_text(cells: pa.ChunkedArray, missing: Sequence[str]) -> ParsedNumbers:
    text = pc.utf8_trim_whitespace(pc.fill_null(pc.cast(cells, pa.large_string()), ""))
    spellings = pa.array([*_MISSING_SPELLINGS, *(spelling.strip().lower() for spelling in missing)])
    is_missing = pc.is_in(pc.utf8_lower(text), spellings)
    text = pc.if_else(is_missing, None, text)
    try:
        with_point, with_comma = _parse_plain_text(text)
        return ParsedNumbers(with_point, with_comma, np.asarray(is_missing), np.zeros(len(text), bool))
    except pa.ArrowInvalid:
        text = pc.utf8_normalize(text, "NFKC")
    is_percent = np.asarray(pc.fill_null(pc.match_substring(text, "%"), False))
    matches = pc.unique(pc.struct_field(pc.extract_regex(text, f"(?P<currency>{_CURRENCY})"), "currency"))
    currencies = sorted({_CURRENCY_SYNONYMS.get(name, name) for name in matches.drop_null().to_pylist()})
    for pattern, replacement in _NORMALIZATIONS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    with_point = _parse_with_separators(text, decimal=".", thousands=",")
    with_comma = _parse_with_separators(text, decimal=",", thousands=".")
    return ParsedNumbers(with_point, with_comma, np.asarray(is_missing), is_percent, currencies)


def _parse_plain_text(text: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Parse unformatted numbers under both decimal marks, five times as fast as by pattern matching."""
    with_point = _cast_to_float(text)
    point_index = np.asarray(pc.fill_null(pc.find_substring(text, "."), -1))
    decimal_count = np.asarray(pc.fill_null(pc.binary_length(text), 0)) - point_index - 1
    magnitudes = np.abs(with_point)
    is_grouped = (point_index > 0) & (decimal_count == 3) & (magnitudes >= 1) & (magnitudes < 1000)
    if is_grouped.any():  # 1.2e1 has three characters after its point too
        is_grouped &= np.asarray(pc.fill_null(pc.ascii_is_decimal(pc.utf8_slice_codeunits(text, -3)), False))
    with_comma = np.where(point_index < 0, with_point, np.nan)
    with_comma[is_grouped] = np.round(with_point[is_grouped] * 1000)
    return with_point, with_comma


def _parse_with_separators(text: pa.ChunkedArray, decimal: str, thousands: str) -> np.ndarray:
    grouped_by_three = rf"[1-9]\d{{0,2}}([{thousands} '’]\d{{3}})+"
    grouped_in_lakhs = rf"[1-9]\d?([{thousands}]\d\d)+[{thousands}]\d{{3}}"
    integer = rf"(\d+|{grouped_by_three}|{grouped_in_lakhs})"
    pattern = rf"^-?({integer}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"
    numbers = pc.if_else(pc.match_substring_regex(text, pattern), text, None)
    for separator in f"{thousands} '’":
        numbers = pc.replace_substring(numbers, separator, "")
    return _cast_to_float(pc.replace_substring(numbers, decimal, "."))


def _cast_to_float(cells: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.cast(cells, pa.float64(), safe=False))
