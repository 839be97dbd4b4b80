"""From a path to bytes or text, within limits set well above real use."""

import gzip
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer

from fedboost.base.errors import FedBoostError

MOST_BYTES = 2**31
MOST_COLUMNS = 20_000
MOST_CELLS = 200_000_000
MOST_CELL_CHARACTERS = 10_000_000
# Real tables shrink up to about 50 times, and a bomb about 1,000 times.
MOST_EXPANSION = 300
ALWAYS_ALLOWED_BYTES = 2**26


def suffix_of(path: Path) -> str:
    """Return the lower-case suffix that tells the format: `.csv` for `Zurich.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def opening(path: Path, form: str) -> Iterator[None]:
    """Report whatever a library raises on a damaged file as that file's fault."""
    try:
        yield
    except FedBoostError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise FedBoostError(f"{path}: {str(error.strerror).lower()}") from None
    except MemoryError:
        raise FedBoostError(f"{path}: too large for this machine's memory") from None
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise FedBoostError(f"{path}: damaged, or not {form} ({cause})") from None


def read_bytes(path: Path) -> bytes:
    """Return a file's content, unpacked if it is gzipped."""
    with opening(path, "a gzip file"):
        check_size(path, path.stat().st_size)
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = _gunzip(path, io.BytesIO(content))
    if not content:
        raise FedBoostError(f"{path}: the file is empty")
    return content


def read_archive(path: Path) -> io.BytesIO:
    """Return a zip-based file's content, if its members unpack to a reasonable size."""
    content = read_bytes(path)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    check_size(path, unpacked, path.stat().st_size)
    return io.BytesIO(content)


def best_decoding(content: bytes) -> charset_normalizer.CharsetMatch | None:
    usual = ["utf_8", "utf_16", "cp1252"]
    return charset_normalizer.from_bytes(content, cp_isolation=usual, threshold=1.0).best()


def read_text(path: Path, encoding: str | None) -> str:
    """Return a file's text. With no encoding given, one of the usual three is guessed."""
    content = read_bytes(path)
    if encoding is None:
        match = best_decoding(content)
        text = None if match is None else str(match)
    else:
        try:
            text = content.decode(encoding)
        except LookupError:
            raise FedBoostError(f"--encoding: {encoding!r} is not a known encoding") from None
        except UnicodeError as error:
            line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise FedBoostError(f"{path}, line {line}: not {encoding}; see --encoding") from None
    if text is None or text.count("\0", 0, 16) > 3:
        raise FedBoostError(
            f"{path}: not text in UTF-8, UTF-16 with a byte-order mark, or cp1252. "
            "If it is text, name its encoding, as in --encoding utf-16-le"
        )
    return text.removeprefix("\ufeff").replace("\0", "")  # fixed-width exports pad with NULs


def lines_of(text: str) -> Iterator[str]:
    """Yield each line with its ending. `str.splitlines` would also break at a form feed."""
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")


def check_size(path: Path, unpacked: int, packed: int = MOST_BYTES) -> None:
    if unpacked > MOST_BYTES:
        raise FedBoostError(
            f"{path}: holds more than the limit of {MOST_BYTES / 2**30:g} GiB; "
            "split it into a file per client"
        )
    if unpacked > max(ALWAYS_ALLOWED_BYTES, MOST_EXPANSION * packed):
        raise FedBoostError(
            f"{path}: unpacks to more than the limit of {MOST_EXPANSION} times its size; "
            "if you trust it, save it without compression"
        )


def check_shape(path: Path, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise FedBoostError(f"{path}: {columns:,} columns, and the limit is {MOST_COLUMNS:,}")
    if rows * columns > MOST_CELLS:
        raise FedBoostError(
            f"{path}: more than the limit of {MOST_CELLS:,} cells; split it into a file per client"
        )


def _gunzip(path: Path, packed: io.BytesIO) -> bytes:
    """Unpack in steps, so that a bomb is refused at its start."""
    unpacked = io.BytesIO()
    with gzip.GzipFile(fileobj=packed) as stream:
        while unpacked.write(stream.read(2**22)):
            check_size(path, unpacked.tell(), packed.tell())
    return unpacked.getvalue()
