"""Column names: normalization, uniqueness, and the names of identifier columns."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from ..utils.text import format_list

_ID_NAME = re.compile(
    r"(^| )(id|uid|uuid|guid)( #)?$|^id |(customer|user|item|product|order)id$|^index level \d+$"
    r"|^null dask index$"
)


def normalize_name(name: str) -> str:
    """`name` in Unicode NFC, with single spaces between words."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def find_column(name: str, column_names: Sequence[str], source_name: str, by_position: bool = True) -> str:
    """Return the column named `name`, or else so named in any letter case, or else at that position."""
    key = normalize_name(name).casefold()
    matches = [column for column in column_names if column == name]
    matches = matches or [column for column in column_names if normalize_name(column).casefold() == key]
    if len(matches) > 1:
        raise ValueError(f"{source_name} has {len(matches)} columns named {name!r}: {format_list(matches)}.")
    if matches:
        return matches[0]
    if by_position and name.isdecimal() and 1 <= int(name) <= len(column_names):
        return column_names[int(name) - 1]
    names_by_words = {split_name_words(column): column for column in column_names}
    similar_names = difflib.get_close_matches(split_name_words(name), names_by_words, n=1)
    hint = f" The most similar is {names_by_words[similar_names[0]]!r}." if similar_names else ""
    if name == "0":
        hint = " Positions count from 1."
    raise ValueError(
        f"{source_name} has no column {name!r}. Its columns are {format_list(column_names)}.{hint}"
    )


def split_name_words(name: str) -> str:
    """Lower-case words: CustomerID, customer_id and Customer-Id. all become `customer id`."""
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_\-.:/]|(?=#)", " ", name).lower().split())


def is_id_name(name: str) -> bool:
    """Whether `name` alone shows that a column identifies rows, as `id` and `docUUID` do."""
    return _ID_NAME.search(split_name_words(name)) is not None


def make_column_names(column_count: int, first: int = 1) -> list[str]:
    """Positional names for unnamed columns."""
    return [str(first + index) for index in range(column_count)]


def are_positional_names(names: Sequence[str]) -> bool:
    """Whether `names` only number the columns, from 0 or from 1."""
    return list(names) in (make_column_names(len(names), first=0), make_column_names(len(names), first=1))


def make_unique_name(name: str, existing_names: Iterable[str]) -> str:
    """`name`, or `name_2` and so on if it exists in any letter case."""
    return make_unique_names([name], existing_names)[0]


def make_unique_names(names: Iterable[str], existing_names: Iterable[str] = ()) -> list[str]:
    """`make_unique_name` for each of `names` in turn, in linear time."""
    used_names = {name.casefold() for name in existing_names}
    last_suffixes: dict[str, int] = {}
    unique_names = []
    for name in names:
        candidate = name
        while candidate.casefold() in used_names:
            last_suffixes[name] = last_suffixes.get(name, 1) + 1
            candidate = f"{name}_{last_suffixes[name]}"
        used_names.add(candidate.casefold())
        unique_names.append(candidate)
    return unique_names
