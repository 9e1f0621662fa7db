"""Text files, compressed or not."""

import bz2
import codecs
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from ....utils.keywords import format_option
from ...limits import check_memory

_CHUNK_BYTES = 2**24
_MEMORY_PER_TEXT_BYTE = 5  # the bytes, the decoded text, and the cells that are parsed from it


def _open_zip_member(path: Path, mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX") and name[-1] != "/"]
        if len(members) != 1:
            raise ValueError(f"{path.name} holds {len(members)} files; extract the one to read.")
        return archive.open(members[0])


def _open_zstd(path: Path, mode: str) -> pa.NativeFile:
    return (pa.input_stream if mode == "rb" else pa.output_stream)(str(path), compression="zstd")


_OPENERS: dict[str, Callable[[Path, str], Any]] = {
    ".bz2": bz2.open,
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".zip": _open_zip_member,
    ".zst": _open_zstd,
}


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """A file's text and its byte-order mark, which may be empty."""
    check_memory(_MEMORY_PER_TEXT_BYTE * path.stat().st_size, path.name)
    try:
        data = _read_bytes(path)
        if encoding is None and re.match(rb"[^\n\0]*+\0", data):  # null bytes are valid UTF-8
            _check_not_binary(data, path)
        text = codecs.decode(data, encoding or "utf-8")
    except LookupError:
        raise ValueError(f"{format_option('encoding', encoding)} is not a known encoding.") from None
    except UnicodeDecodeError as error:
        _check_not_binary(data, path)
        line_number = data.count(b"\n", 0, error.start) + 1
        examples = [format_option("encoding", name) for name in ("cp1252", "gbk", "utf-16")]
        raise ValueError(
            f"{path.name} is not {encoding or 'UTF-8'} text (line {line_number}). Name its encoding, such as "
            f"{examples[0]} (Excel in Western languages), {examples[1]} or {examples[2]}."
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path.name} cannot be read: {error}") from None
    return (text[1:], text[0]) if text.startswith("\ufeff") else (text, "")


def _check_not_binary(data: bytes, path: Path) -> None:
    """Raise ValueError if `data` has control bytes, which text has only in UTF-16 and UTF-32."""
    if not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and re.search(rb"[\0-\10]", data):
        raise ValueError(
            f"{path.name} is a binary file in no supported format. Save it as CSV, Parquet or .npy. "
            f"If it is UTF-16 text, add {format_option('encoding', 'utf-16-le')}."
        ) from None


def _read_bytes(path: Path) -> bytes:
    opener = _OPENERS.get(path.suffix.lower())
    if opener is None:
        return path.read_bytes()
    chunks = []
    with opener(path, "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):  # the decompressed size is not known in advance
            chunks.append(chunk)
            check_memory(_MEMORY_PER_TEXT_BYTE * sum(map(len, chunks)), f"{path.name}, once decompressed,")
    return b"".join(chunks)


def write_text(path: Path, text: str, encoding: str | None) -> None:
    if path.suffix.lower() == ".zip":
        raise ValueError("Labels are not written into a .zip archive; use .gz, or no compression.")
    with _OPENERS.get(path.suffix.lower(), open)(path, "wb") as file:
        file.write(text.encode(encoding or "utf-8"))
