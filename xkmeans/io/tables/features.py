"""The automatic choice of a table's features, with the reason for each column that is left out.

Dropping a measurement is worse than keeping an id, which the summary shows. So the size of the numbers
never decides alone, and neither does one word inside a longer name.
"""

import re
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...utils.keywords import format_option
from ...utils.text import format_count
from ..cell_types import is_numeric_type
from ..columns import is_id_name, split_name_words
from .categorical_feature import MAX_LEVELS
from .numbers import ParsedNumbers, count_matches, parse_numbers, split_unit
from .raw_table import CATEGORIES, RawTable, convert_to_text, is_empty, is_nested, is_text
from .values import parse_columns

# The reasons. `explain_reason` adds the remedy, if there is one.
ID = "an id"
DATES = "dates"
TEXT = "text"
EMPTY = "empty"
YES_NO = "yes/no"
WITH_UNIT = "numbers with a unit"
CODE_LISTS = "lists of codes such as 1,3"
SAMPLE_WEIGHT = "a sample weight"

# Names are matched as lower-case words. These words mark a measurement, as in "orders per customer id".
_MEASUREMENT_WORD = re.compile(r"\b(per|by|of|in|to|since|until|days|count|total|unique|distinct)\b")
_ID_NAME = re.compile(
    r"\b(zip|zipcode|postcode|plz|isbn|sku|ean|gtin|upc|barcode|iban|ssn|code|custid)$|nummer$"
    r"|^(#|unnamed \d+|row ?(id|number|num|names?))$|编号|序号|学号|工号|代码|邮编|电话"
    r"|\b(account|acct|card|client|cust|customer|employee|invoice|member|order|phone|product|ref|serial"
    r"|ticket) (number|num|no|nr|key|#)$"
)
_DATE_NAME = re.compile(r"^date\b|\b(date|datetime|timestamp|dob|datum|birthday)$|日期")
# The following patterns match a whole name, and decide only if the values agree.
_POSSIBLE_ID_NAME = re.compile(r"key|no|nr|index|idx|row|ref|reference|serial|account|acct")
_PHONE_NAME = re.compile(r"(phone|telephone|telefon|tel|fax)( \d)?")
_POSSIBLE_DATE_NAME = re.compile(
    r"(\w+ )?(time|ts|epoch|at|on)|when|day|start|end|due|expiry|signup|signed up|joined|created|updated"
    r"|modified|opened|closed|hired|registered|shipped|(first|last) (login|order|purchase|seen|visit)"
)
_DATE_TEXT = (
    r"^(\d{4}[-/.年]\d\d?([-/.月]\d\d?|$)|\d\d?[-/.]\d\d?[-/.]\d\d|\d\d?[- ]\pL{3,9}[- ]\d\d|\d\d?:\d\d)"
)
_YEAR_AND_MONTH = r"(19|20)\d\d(0[1-9]|1[0-2])"
# From 1990 to 2040: spreadsheet day numbers, then Unix times in seconds and in each smaller unit.
_TIME_RANGES = [(32_874, 51_136), *((6.3e8 * unit, 2.2e9 * unit) for unit in (1, 1e3, 1e6, 1e9))]

_SAMPLE_SIZE = 2000  # cells that decide whether a text column is parsed in full
_MAX_TEXT_PER_NUMBER = 100  # with more text cells for each number, a column is text
_MIN_EVIDENCE_ROWS = 20  # fewer measurements can be all distinct, or rise by one, by chance
_MIN_SEQUENCE_ROWS = 4  # the same for a sequence that starts at 0 or 1, or for compact dates
_MIN_PHONE_NUMBER = 1_000_000
_MAX_LEVEL_LENGTH = 60
# Text among numbers counts as typing errors in this many cells, or in one cell for this many numbers.
_MAX_TYPO_COUNT = 3
_NUMBERS_PER_TYPO = 10


def choose_features(
    table: RawTable, excluded: Mapping[str, str], has_decimal_points: bool = False
) -> tuple[dict[str, ParsedNumbers], dict[str, str]]:
    """Return the parsed columns of measurements, and the reason for leaving out each other column.

    `excluded` maps the columns that are left out regardless of their values to their reasons.
    `has_decimal_points` states that one of those has decimal points.
    """
    reasons: dict[str, str] = {}
    for pair in pairwise(table.columns):  # the columns that an earlier run appended to a labels file
        if re.fullmatch(r"cluster(_\d+)? distance(_\d+)?", " ".join(pair)):
            reasons |= dict.fromkeys(pair, "an earlier result")
    reasons |= {**table.non_features, **excluded}
    for name in table.columns:
        if name not in reasons and (reason := _classify_by_sample(table, name)):
            reasons[name] = reason
    parsed_columns = parse_columns(table, [name for name in table.columns if name not in reasons])
    for name, parsed in parsed_columns.items():
        if reason := _classify_by_values(table, name, parsed, is_only_column=len(parsed_columns) == 1):
            reasons[name] = reason
        elif table.options.decimal != "," and _could_be_code_lists(table, name, parsed):
            has_decimal_points |= any(other.has_decimal_points() for other in parsed_columns.values())
            if has_decimal_points or table.options.decimal == ".":
                reasons[name] = CODE_LISTS
    return {name: parsed for name, parsed in parsed_columns.items() if name not in reasons}, reasons


def has_few_levels(table: RawTable, name: str) -> bool:
    """Whether a column has the few, short and repeated values of a category, unlike names or free text."""
    if is_nested(table.columns[name]):
        return False
    text = table.get_text(name).drop_null()
    has_repeats = 0 < pc.count_distinct(text).as_py() <= min(MAX_LEVELS, len(text) / 2)
    return has_repeats and pc.max(pc.utf8_length(text)).as_py() <= _MAX_LEVEL_LENGTH


def explain_reason(reason: str) -> str:
    """Return `reason` with the option that would use the column."""
    if reason == YES_NO:
        return f"{reason}: add with {format_option('categorical', 'auto')}"
    keywords = {CATEGORIES: "categorical", WITH_UNIT: "columns", CODE_LISTS: "tags", SAMPLE_WEIGHT: "weight"}
    return f"{reason}: use with {format_option(keywords[reason])}" if reason in keywords else reason


def _classify_by_sample(table: RawTable, name: str) -> str | None:
    """Return the reason that a column's name, its type or a sample of its cells gives, if any."""
    cells = table.columns[name]
    if isinstance(cells, list) or is_nested(cells):
        return "lists"
    if is_empty(cells):
        return EMPTY
    if re.fullmatch("(sample|sampling|survey) ?weights?", split_name_words(name)):
        return SAMPLE_WEIGHT
    if is_numeric_type(cells.type):
        return None
    if pa.types.is_temporal(cells.type):
        return DATES
    if not (is_text(cells) or pa.types.is_boolean(cells.type)):
        return ID if is_id_name(name) else f"values of type {cells.type}"

    if len(cells) > _SAMPLE_SIZE:
        cells = cells.take(np.linspace(0, len(cells) - 1, _SAMPLE_SIZE).astype(int))
    text = pc.utf8_trim_whitespace(convert_to_text(cells))
    sample = parse_numbers(text, table.options.missing)
    text_count = sample.is_non_numeric.sum()
    if text_count <= _MAX_TEXT_PER_NUMBER * sample.is_number.sum() and not split_unit(text, sample):
        # In a long column, a single leading zero is a typing error.
        is_zero_padded = count_matches(text, r"^0\d\d+$") > (len(text) >= _MIN_EVIDENCE_ROWS)
        return "codes with leading zeros" if is_zero_padded and not sample.decimal_marks else None
    if 2 * count_matches(text, _DATE_TEXT) > text_count:
        return DATES
    if _has_id_name(name):
        return ID
    if count_matches(text, "(?i)^(yes|no|y|n|true|false|wahr|falsch)$") == text_count:
        return YES_NO
    return WITH_UNIT if split_unit(text, sample) else TEXT


def _could_be_code_lists(table: RawTable, name: str, parsed: ParsedNumbers) -> bool:
    """Whether every comma of a column could separate two answers to a multiple-choice question."""
    if parsed.decimal_marks != {","}:
        return False
    text = table.get_text(name)
    return count_matches(text, ",") == count_matches(text, r"^[1-9]\d?(,[1-9]\d?)+$")


def _classify_by_values(
    table: RawTable, name: str, parsed: ParsedNumbers, is_only_column: bool
) -> str | None:
    """Return the reason why a column that contains numbers is no measurement, if any."""
    numbers = parsed.get_values(".")[parsed.is_number]
    if not len(numbers):
        return TEXT if parsed.is_non_numeric.any() else EMPTY
    if (numbers == np.floor(numbers)).all():
        if _is_id(table, name, numbers):
            return ID
        min_length = _MIN_SEQUENCE_ROWS if numbers[0] in (0, 1) else _MIN_EVIDENCE_ROWS // 2
        is_counter = len(numbers) >= min_length and (np.diff(numbers) == 1).all()
        if is_counter and not is_only_column and not re.fullmatch(r"[xyzXYZ]\d*", name):
            return "counts the rows"
    if _is_date(split_name_words(name), numbers):
        return DATES
    rows = np.flatnonzero(parsed.is_non_numeric)
    if len(rows) > max(1, min(_MAX_TYPO_COUNT, len(numbers) / 2), len(numbers) / _NUMBERS_PER_TYPO):
        example = table.describe_cell(name, rows[0])
        return f"text and numbers mixed: {format_count(len(rows), 'cell')} of text, such as {example}"
    return None


def _has_id_name(name: str) -> bool:
    words = split_name_words(name)
    return bool(is_id_name(name) or _ID_NAME.search(words)) and not _MEASUREMENT_WORD.search(words)


def _is_id(table: RawTable, name: str, integers: np.ndarray) -> bool:
    words = split_name_words(name)
    if _has_id_name(name) or (_PHONE_NAME.fullmatch(words) and integers.min() >= _MIN_PHONE_NUMBER):
        return True
    # pandas and R write the row names as a first column without a name.
    is_index = name == "1" == next(iter(table.columns)) and not all(map(str.isdecimal, table.columns))
    if not is_index and not _POSSIBLE_ID_NAME.fullmatch(words):
        return False
    if is_index or len(integers) >= _MIN_EVIDENCE_ROWS:
        return len(np.unique(integers)) == len(integers)
    return bool((np.diff(integers) > 0).all())


def _is_date(name_words: str, numbers: np.ndarray) -> bool:
    """Whether `numbers` are years, dates such as 202401 or 20240131, day numbers or Unix times."""

    def matches_all(pattern: str) -> bool:
        if not re.fullmatch(pattern, f"{numbers[0]:.15g}"):
            return False
        return count_matches(pc.cast(numbers, pa.string()), f"^{pattern}$") == len(numbers)

    if _DATE_NAME.search(name_words) and not _MEASUREMENT_WORD.search(name_words.removeprefix("date of")):
        return True
    if name_words in ("year", "年", "年份", "年度"):
        return matches_all(r"[12]\d\d\d")
    if re.fullmatch(r"(\w+ )?(month|period|yearmonth|ym|yyyymm)", name_words):
        return matches_all(_YEAR_AND_MONTH)
    if len(numbers) > _MIN_SEQUENCE_ROWS and matches_all(rf"{_YEAR_AND_MONTH}(0[1-9]|[12]\d|3[01])"):
        return True
    if not _POSSIBLE_DATE_NAME.fullmatch(name_words):
        return False
    return any(low <= numbers.min() and numbers.max() <= high for low, high in _TIME_RANGES)
