"""Detecting the separators between the tags in cells of text."""

from collections import Counter
from collections.abc import Callable, Sequence

from ...utils.keywords import format_option
from .cells import normalize_tag, split_tags

# In order of precedence: the earlier ones seldom occur inside a tag.
_SEPARATORS = ("|", ";", "\t", "\n", "，", "、", "；", ",")
_SAMPLE_SIZE = 2000
# Above this ratio of cells with spaces to cells with a separator, the user must name the separator.
_MAX_SPACED_PER_SEPARATED = 10


def detect_separators(texts: Sequence[str], column: str) -> tuple[str, ...]:
    """Return the main separator, followed by any others that the column uses, or () if no cell has one."""
    cell_counts = {separator: sum(separator in text for text in texts) for separator in _SEPARATORS}
    max_count = max(cell_counts.values())
    main_separator = next(separator for separator in _SEPARATORS if 2 * cell_counts[separator] >= max_count)
    texts_with_spaces = [text for text in texts if " " in text]
    is_separator_rare = _MAX_SPACED_PER_SEPARATED * cell_counts[main_separator] < len(texts_with_spaces)
    if 2 * len(texts_with_spaces) > len(texts) and is_separator_rare:
        raise ValueError(
            f"Column {column!r} has cells such as {texts_with_spaces[0][:60]!r}, which may be one tag or "
            f"several. Use {format_option('separator', ' ')} if spaces separate the tags, "
            f"or {format_option('separator', '|')} if they do not."
        )
    if not max_count:
        return ()
    separators = [main_separator]
    for separator in _SEPARATORS:
        if separator != main_separator and cell_counts[separator]:
            tokens = {token.strip() for text in texts for token in split_tags(text, separators)}
            if _separates_tags(separator, tokens):
                separators.append(separator)
    return tuple(separators)


def _separates_tags(separator: str, tokens: set[str]) -> bool:
    """Whether the pieces of tokens such as "x, y" recur in other tokens. Those of "Lyon, France" do not."""
    pieces = [{piece.strip() for piece in token.split(separator)} - {""} for token in tokens]
    token_counts = Counter(piece for token_pieces in pieces for piece in token_pieces)
    compound_tokens = [token_pieces for token_pieces in pieces if len(token_pieces) > 1]
    recurring_count = sum(all(token_counts[piece] > 1 for piece in token) for token in compound_tokens)
    return 0 < len(compound_tokens) <= 2 * recurring_count


def choose_separators(
    texts: Sequence[str], fitted: tuple[str, ...], is_known_tag: Callable[[str], bool]
) -> tuple[str, ...]:
    """Choose the separators that yield the most known tags. A new file may not use the `fitted` ones."""
    sample = texts[:: len(texts) // _SAMPLE_SIZE + 1]

    def count_known_tags(separators: tuple[str, ...]) -> int:
        tags = (normalize_tag(tag) for text in sample for tag in split_tags(text, separators))
        return sum(map(is_known_tag, tags))

    return max([fitted, *((separator,) for separator in _SEPARATORS)], key=count_known_tags)
