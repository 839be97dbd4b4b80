"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5, 1 234,5, (12) and 12%."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

LARGEST_EXACT = 2**53  # floats hold every whole number up to here

_OTHER = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+|[1-9]\d?(?:[{other}]\d\d)+"
        rf"[{other}]\d{{3}})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d{{1,4}})?",
        re.ASCII,
    )
    for mark, other in _OTHER.items()
}
_PLAIN = {
    mark: str.maketrans({mark: ".", **dict.fromkeys(f"{other} '’")})
    for mark, other in _OTHER.items()
}
_NEGATIVE = re.compile(r"\((.+)\)|(.*\d)-")  # as accountants write it
_CURRENCY = re.compile(r"^([+-]?)[$€£¥₹] ?| ?[$€£¥₹]$")
# A number in which the mark cannot be grouping thousands.
_DECIMAL = r"^\s*[+-]?(\d*M(\d{1,2}|\d{4,})|(0|\d{4,})M\d+|\d{1,3}(O\d{3})+M\d+)\s*$"


def readings(text: str) -> dict[str, float]:
    """Return the number that `text` is under each decimal mark that fits it."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")
    if negative := _NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    text = _CURRENCY.sub(r"\1", text)
    figure = text.removesuffix("%").rstrip()
    found = {}
    for mark, pattern in _NUMBER.items():
        if pattern.fullmatch(figure):
            plain = figure.translate(_PLAIN[mark])
            number = float(plain if figure == text else Decimal(plain).scaleb(-2))
            if math.isfinite(number):
                found[mark] = number
    return found


def decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """Return the decimal mark that a table's text shows beyond doubt, if it shows just one."""
    texts = [column for column in columns if pa.types.is_large_string(column.type)]
    shown = []
    for mark, other in _OTHER.items():
        pattern = _DECIMAL.replace("M", f"[{mark}]").replace("O", f"[{other}]")
        if any(pc.any(pc.match_substring_regex(text, pattern)).as_py() for text in texts):
            shown.append(mark)
    return shown[0] if len(shown) == 1 else None
