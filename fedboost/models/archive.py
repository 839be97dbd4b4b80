"""Zip archives whose bytes depend on their entries alone, and whose size is limited."""

import io
import zipfile
from collections.abc import Mapping
from typing import BinaryIO

from fedboost.base.errors import FedBoostError

MOST_BYTES = 1_000_000_000  # of one model, unpacked


def zipped(entries: Mapping[str, bytes]) -> bytes:
    """Return a deflated archive without dates, so that equal entries give equal bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in entries.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def open_archive(source: bytes | BinaryIO, most: int = MOST_BYTES) -> zipfile.ZipFile:
    """Open an archive, unless it unpacks to over `most` bytes. A file is read entry by entry."""
    archive = zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source)
    if any(entry.header_offset < 0 for entry in archive.infolist()):
        raise zipfile.BadZipFile("part of it is missing")
    size = sum(entry.file_size for entry in archive.infolist())
    if size > most:
        raise FedBoostError(f"it unpacks to {size / 1e6:,.0f} MB; the limit is {most / 1e6:,.0f}")
    return archive
