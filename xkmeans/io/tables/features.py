"""Choosing a table's features, with the reason for each column that is left out."""

import re
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...utils.text import format_count
from ..cell_types import is_numeric_type
from ..columns import is_id_name, split_name_words
from .numbers import ParsedNumbers, parse_numbers, split_unit
from .raw_table import RawTable, ReadOptions, convert_to_text, is_empty, is_nested, is_text
from .values import is_mostly_numeric, parse_columns

ID = "an id"
DATES = "dates"
TEXT = "text"
EMPTY = "empty"
CONSTANT = "the same in every row"
WITH_UNIT = "numbers with a unit: name it in --columns to use it"

# Names are matched as lower-case words. These two decide alone, for whole numbers.
_CERTAIN_ID_NAME = re.compile(
    r"(^| )(zip|zipcode|postcode|isbn|sku|(?<!of )code)$|^(#|unnamed \d+|row ?(id|number|num|names?))$"
    r"|(^| )(account|acct|card|client|cust|customer|employee|invoice|member|order|phone|product|serial"
    r"|ticket) (number|num|no|nr|key|#)$|编号|序号|学号|工号|代码|邮编|电话"
)
_CERTAIN_DATE_NAME = re.compile(r"^date( |$)|(?<!\bto )\b(date|datetime|timestamp|dob|datum)$|日期")
_DURATION_NAME = re.compile(r"\b(since|until|days|months|years|per)\b")
# The others decide only if the values agree.
_POSSIBLE_ID_NAME = re.compile(r"(^| )(key|no|nr|phone|#)$|^(index|idx|row)$")
# These also name counts and amounts, as Mobile does beside Web and Store.
_CODE_NAME = re.compile(
    r"^(account|acct|client|contact|cust|customer|employee|invoice|member|order|patient|policy|product|store"
    r"|student|user)(id)?$|(^| )(barcode|cell|ean|fax|gtin|iban|mobile|nbr|num|number|phone|pin|plz|postal"
    r"|ref|reference|serial|ssn|tel|telefon|telephone|upc)( \d)?$|nummer$"
)
_MONTH_NAME = re.compile(r"(^| )(month|period|yearmonth|ym|yyyymm)$")
_POSSIBLE_DATE_NAME = re.compile(
    r"\b(date|datetime|timestamp|time|ts|epoch|day|when|born|birth|birthday|joined|created|updated|modified|opened"
    r"|closed|started|ended|start|end|hired|registered|signup|since|due|expiry|expires|signed|sign up"
    r"|enrolled|subscribed|activated|renewed|renewal|cancell?ed|churned|shipped|delivered)\b| (at|on)$"
    r"|\b(first|last|next) (active|activity|contact|login|order|purchase|seen|visit)$"
)
_COORDINATE_NAME = re.compile(r"[xyzXYZ]\d*")
_WEIGHT_NAME = re.compile(r"(sample|sampling|survey) ?weights?")
_DATE_TEXT = (
    r"^(\d{4}[-/.年]\d\d?([-/.月]\d\d?|$)|\d\d?[-/.]\d\d?[-/.]\d\d|\d\d?[- ]\pL{3,9}[- ]\d\d|\d\d?:\d\d)"
)

_SAMPLE_SIZE = 2000  # cells that show whether a text column is worth parsing in full
_MAX_TEXT_PER_NUMBER = 100  # with more text cells per number, the numbers are incidental
_MIN_DISTINCT_IDS = 20  # fewer measurements are often all distinct by chance
_MIN_CODE_DIGITS = 5
_MIN_CODE_ROWS = 10  # fewer amounts often have one width by chance
_MIN_LONG_CODE_DIGITS = 10  # phone, card and article numbers
_MAX_ROUND_SHARE = 0.5  # codes end in 0 about one time in ten, and rounded amounts always
_MIN_PHONE_NUMBER = 100_000
_CELLS_PER_PADDED_CODE = 20  # from this many cells, a single leading zero is a typing error
# Measurements rise in steps of 1 by chance only over a few rows, and seldom from 0 or 1.
_MIN_COUNTER_ROWS = 10
_MIN_ROW_INDEX_ROWS = 4
_MIN_COMPACT_DATE_ROWS = 5  # fewer amounts may all look like 20240131 by chance
_MIN_YEAR = 1000
_MAX_YEAR = 2200
_SERIAL_1920 = 7306  # spreadsheet day numbers
_SERIAL_1990 = 32874
_SERIAL_2040 = 51136
_UNIX_1990 = 6.3e8  # seconds
_UNIX_2040 = 2.2e9


def choose_features(
    table: RawTable, excluded: Mapping[str, str], options: ReadOptions
) -> tuple[dict[str, ParsedNumbers], dict[str, str]]:
    """The columns that are measurements, parsed, and the reason for leaving out each other column.

    `excluded` has the reasons for the columns that are left out whatever they hold.
    """
    reasons = {**_find_earlier_results(list(table.columns)), **table.non_features, **excluded}
    for name in table.columns:
        if name not in reasons and (reason := _classify_by_sample(table, name, options)):
            reasons[name] = reason
    parsed_columns = parse_columns(table, [name for name in table.columns if name not in reasons], options)
    for name, parsed in parsed_columns.items():
        if reason := _classify_by_values(table, name, parsed, is_only_column=len(parsed_columns) == 1):
            reasons[name] = reason
    return {name: parsed for name, parsed in parsed_columns.items() if name not in reasons}, reasons


def _find_earlier_results(names: list[str]) -> dict[str, str]:
    """The pairs of columns that an earlier run added, when its labels file is clustered again."""
    return {
        name: "an earlier result"
        for pair in pairwise(names)
        if re.fullmatch(r"cluster(_\d+)? distance(_\d+)?", " ".join(pair))
        for name in pair
    }


def _classify_by_sample(table: RawTable, name: str, options: ReadOptions) -> str | None:
    """Why a column is no feature, if its name, its type or an evenly spaced sample of its cells shows it."""
    cells = table.columns[name]
    name_words = split_name_words(name)
    if isinstance(cells, list) or is_nested(cells):
        return "lists"
    if is_empty(cells):
        return EMPTY
    if _WEIGHT_NAME.fullmatch(name_words):
        return "a sample weight: name it in --weight to use it"
    if is_numeric_type(cells.type):
        return None
    if pa.types.is_temporal(cells.type):
        return DATES
    if not (is_text(cells) or pa.types.is_boolean(cells.type)):
        return ID if is_id_name(name) else f"values of type {cells.type}"

    if len(cells) > _SAMPLE_SIZE:
        cells = cells.take(np.linspace(0, len(cells) - 1, _SAMPLE_SIZE).astype(int))
    text = pc.utf8_trim_whitespace(convert_to_text(cells))
    sample = parse_numbers(text, options.missing)
    text_count = sample.is_non_numeric.sum()
    if text_count and split_unit(text, sample) and not is_id_name(name):
        return WITH_UNIT
    if text_count <= _MAX_TEXT_PER_NUMBER * sample.is_number.sum():
        is_zero_padded = _count_matches(text, r"^0\d\d+$") > min(1, len(text) // _CELLS_PER_PADDED_CODE)
        return "codes with leading zeros" if is_zero_padded and not sample.decimal_marks else None
    if 2 * _count_matches(text, _DATE_TEXT) > text_count:
        return DATES
    return ID if is_id_name(name) or _CERTAIN_ID_NAME.search(name_words) else TEXT


def _count_matches(text: pa.ChunkedArray, pattern: str) -> int:
    return pc.sum(pc.match_substring_regex(text, pattern)).as_py() or 0


def _classify_by_values(
    table: RawTable, name: str, parsed: ParsedNumbers, is_only_column: bool
) -> str | None:
    """Why a column that contains numbers is still no measurement."""
    numbers = parsed.get_values(".")[parsed.is_number]
    if not len(numbers):
        return TEXT if parsed.is_non_numeric.any() else EMPTY
    is_integer = (numbers == np.floor(numbers)).all()
    if is_integer:
        if _is_id(table, name, numbers):
            return ID
        if _is_row_counter(numbers) and not is_only_column and not _COORDINATE_NAME.fullmatch(name):
            return "counts the rows"
    if _is_date(split_name_words(name), numbers):
        return DATES
    if is_integer and not is_only_column and _is_code(name, numbers):
        return ID
    if not is_mostly_numeric(parsed):
        rows = np.flatnonzero(parsed.is_non_numeric)
        example = table.describe_cell(name, rows[0])
        return f"text and numbers mixed: {format_count(len(rows), 'cell')} of text, such as {example}"
    return None


def _is_id(table: RawTable, name: str, integers: np.ndarray) -> bool:
    name_words = split_name_words(name)
    if is_id_name(name) or _CERTAIN_ID_NAME.search(name_words):
        return True
    if name_words == "phone" and np.median(integers) >= _MIN_PHONE_NUMBER:
        return True
    # pandas and R write the row names as a first column without a name.
    is_index = name == "1" == next(iter(table.columns)) and not all(map(str.isdecimal, table.columns))
    if not is_index and not _POSSIBLE_ID_NAME.search(name_words):
        return False
    is_distinct = len(np.unique(integers)) == len(integers)
    if is_index:
        return is_distinct
    has_fixed_width = _count_fixed_digits(integers) >= _MIN_CODE_DIGITS
    is_ascending = bool((np.diff(integers) > 0).all())
    return has_fixed_width or is_ascending or (is_distinct and len(integers) >= _MIN_DISTINCT_IDS)


def _is_code(name: str, integers: np.ndarray) -> bool:
    """Whether integers are codes of one width: five digits under a name such as Account, or else ten."""
    digit_count = _count_fixed_digits(integers)
    if digit_count < _MIN_CODE_DIGITS or len(integers) < _MIN_CODE_ROWS:
        return False
    if np.mean(integers % 10 == 0) > _MAX_ROUND_SHARE:
        return False
    if _CODE_NAME.search(split_name_words(name)):
        return True
    is_named = not (name.isdecimal() or _COORDINATE_NAME.fullmatch(name))
    return is_named and digit_count >= _MIN_LONG_CODE_DIGITS and len(integers) >= _MIN_DISTINCT_IDS


def _count_fixed_digits(integers: np.ndarray) -> int:
    """The number of digits if it is the same in all the integers and none is negative; otherwise 0."""
    low = integers.min()
    digit_count = len(f"{low:.0f}")
    return digit_count if low >= 0 and len(f"{integers.max():.0f}") == digit_count else 0


def _is_row_counter(integers: np.ndarray) -> bool:
    min_length = _MIN_ROW_INDEX_ROWS if integers[0] in (0, 1) else _MIN_COUNTER_ROWS
    return len(integers) >= min_length and bool((np.diff(integers) == 1).all())


def _is_date(name_words: str, numbers: np.ndarray) -> bool:
    """Whether numbers are years, dates such as 202401 or 20240131, spreadsheet day numbers or Unix times."""
    if _CERTAIN_DATE_NAME.search(name_words) and not _DURATION_NAME.search(name_words):
        return True
    low = numbers.min()
    high = numbers.max()
    if name_words in ("year", "年", "年份", "年度"):
        return bool(low >= _MIN_YEAR and high <= _MAX_YEAR)
    if _MONTH_NAME.search(name_words) and low >= 1900_01 and high <= 2100_12:
        return bool(np.isin(numbers % 100, range(1, 13)).all())
    if len(numbers) >= _MIN_COMPACT_DATE_ROWS and low >= 1900_01_01 and high <= 2100_12_31:
        months = numbers // 100 % 100
        days = numbers % 100
        if ((months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)).all():
            return True
    if not _POSSIBLE_DATE_NAME.search(name_words):
        return False
    first_serial = _SERIAL_1920 if re.search(r"\b(born|birth)", name_words) else _SERIAL_1990
    is_unix_time = any(_UNIX_1990 * unit <= low and high <= _UNIX_2040 * unit for unit in (1, 1e3, 1e6, 1e9))
    return bool(is_unix_time or (first_serial <= low and high <= _SERIAL_2040))
