"""Tags and categories that were typed in more than one way."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping

from ...utils.keywords import format_option
from ...utils.text import format_list

_MAX_CODE_LENGTH = 2  # in codes such as Aa and AA, letter case is significant
_MAX_LISTED_SPELLINGS = 4


def make_spelling_key(name: str) -> str:
    """Normalize the letter case, letter width, spaces and final full stop of `name`, for comparison."""
    normalized = " ".join(unicodedata.normalize("NFKC", name).split())
    word = normalized.removesuffix(".")
    return word.casefold() if len(word) > _MAX_CODE_LENGTH else normalized


def build_canonical_names(counts: Mapping[str, float]) -> dict[str, str]:
    """Map each variant spelling to the most frequent spelling of the same name."""
    groups = defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        groups[make_spelling_key(name)].append(name)
    return {variant: canonical for canonical, *variants in groups.values() for variant in variants}


def format_spelling_notes(noun: str, canonical_names: Mapping[str, str]) -> tuple[str, ...]:
    if not canonical_names:
        return ()
    pairs = [f"{variant!r} as {canonical!r}" for variant, canonical in canonical_names.items()]
    examples = format_list(pairs, _MAX_LISTED_SPELLINGS)
    return (f"Merged {noun}: {examples}; {format_option('exact_names', True)} keeps them apart.",)
