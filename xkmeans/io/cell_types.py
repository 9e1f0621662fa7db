"""The types of cells, shared by the readers of tables, tags, vectors and shards."""

import pyarrow as pa

# The spellings of a missing vector or tag list. Unlike for numbers, "unknown" and "none" are not among them,
# because they may be tags.
MISSING_LIST_SPELLINGS = ("", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None", "#N/A", "-")


def is_numeric_type(data_type: pa.DataType) -> bool:
    return pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)


def is_text_type(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def is_nested_type(data_type: pa.DataType) -> bool:
    """Whether the type, or the storage of an extension type, is a list, a struct or a map."""
    return pa.types.is_nested(getattr(data_type, "storage_type", data_type))
