"""CSV files as spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

from webhook.core.text import quoted

MAX_ROWS = 20_000
_HEADER_WITHIN = 20  # lines; titles and notes may come first
_YES_NO = dict.fromkeys(("1", "true", "yes", "y"), True) | dict.fromkeys(("", "0", "false", "no", "n"), False)
_DOLLARS = re.compile(r"^(?:US\$|USD|\$)\s*|\s*(?:US\$|USD|\$)$", re.IGNORECASE)
_EITHER_WAY = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_NUMBERS = {
    mark: re.compile(
        rf"\+?(?=[{mark}]?[0-9])(?P<whole>[0-9]{{0,15}}|[1-9][0-9]{{0,2}}(?:[{other}\s'\u2019][0-9]{{3}}){{1,4}})"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?(?P<exponent>[eE][-+]?[0-9]{{1,2}})?"
    )
    for mark, other in (".,", ",.")
}


class SheetError(ValueError):
    """Its message starts with the line."""


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]  # without the empty ones
    decimal_mark: str | None  # None where the file does not show it

    def error(self, column: str, cause: str) -> SheetError:
        value = f" {quoted(self.cells[column])}" if column in self.cells else ""
        return SheetError(f"line {self.line}: {column}{value} {cause}")

    def text(self, column: str) -> str:
        text = self.cells.get(column, "")
        if "\ufffd" in text:
            raise self.error(column, "is not UTF-8; save the file as CSV UTF-8")
        if not "".join(text.split()).isprintable():
            raise self.error(column, "has a control character")
        return text

    def words(self, column: str) -> list[str]:
        return re.findall(r"[^\s,;|]+", self.text(column))

    def flag(self, column: str) -> bool:
        if (flag := _YES_NO.get(re.sub(r"(?<=[01])[.,]0+$", "", self.text(column).lower()))) is None:
            raise self.error(column, "is neither 1 nor 0 (true, false, yes and no also do)")
        return flag

    def dollars(self, column: str) -> float:
        text = _DOLLARS.sub("", self.text(column))
        if self.decimal_mark is None and _EITHER_WAY.fullmatch(text):
            raise self.error(column, "could have decimals or thousands; write it with four decimals")
        return self._number(column, text, "an amount in US dollars")

    def whole(self, column: str, least: int, most: int, default: int | None = None) -> int:
        if column not in self.cells and default is not None:
            return default
        number = self._number(column, self.text(column), "a number")
        if not (number.is_integer() and least <= number <= most):
            raise self.error(column, f"is not a whole number from {least} to {most}")
        return int(number)

    def _number(self, column: str, text: str, kind: str) -> float:
        mark = self.decimal_mark or _decimal_mark(text) or "."
        if match := _NUMBERS[mark].fullmatch(text):
            return float(f"0{re.sub('[^0-9]', '', match['whole'])}.{match['fraction'] or 0}{match['exponent'] or ''}")
        if column not in self.cells:
            raise self.error(column, "is empty")
        if _decimal_mark(text):
            raise self.error(column, f"does not use {mark!r} for decimals, as the rest of the file does")
        raise self.error(column, "is negative" if re.match(r"-[0-9]", text) else f"is not {kind}")


def read_sheet(data: bytes, required: Sequence[str], optional: Collection[str], decimals: str) -> list[Row]:
    """The rows under the header. The column `decimals` shows which decimal mark the file uses."""
    text = data.decode(json.detect_encoding(data), "replace")
    delimiter, start, header = _find_header(text, required)
    _check_header(start, header, required, optional)
    found: list[tuple[int, dict[str, str]]] = []
    for line, cells in _records(text, delimiter, start):
        if not any(cells) or cells[0].startswith("#"):
            continue
        if len(cells) > len(header):
            raise SheetError(
                f"line {line}: {quoted(delimiter.join(cells))} has {len(cells)} cells and the header {len(header)}; "
                f"put quotes around a value that holds {delimiter!r}"
            )
        if len(found) == MAX_ROWS:
            raise SheetError(f"line {line}: there are more than {MAX_ROWS:,} rows")
        found.append((line, {column: cell for column, cell in zip(header, cells, strict=False) if cell}))
    amounts = [_DOLLARS.sub("", cells.get(decimals, "")) for _, cells in found]
    mark = next(filter(None, map(_decimal_mark, amounts)), None)
    usual = {",": ".", ";": ","}.get(delimiter)
    if mark is None and usual and any(usual in amount for amount in amounts):
        mark = usual
    return [Row(line, cells, mark) for line, cells in found]


def _decimal_mark(text: str) -> str | None:
    """The mark, if this number can be read only one way."""
    marks = [mark for mark, number in _NUMBERS.items() if number.fullmatch(text)]
    return marks[0] if len(marks) == 1 else None


def _records(text: str, delimiter: str, skip: int) -> Iterator[tuple[int, list[str]]]:
    lines = islice(io.StringIO(text, newline=None), skip, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skip + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise SheetError(f"line {line}: a quote is misplaced or a cell is too long ({error})") from None


def _find_header(text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, line and column names of the first line that names most of the required columns."""
    candidates = [
        (delimiter, line, [re.sub(r"[\W_]+", "_", cell).strip("_").lower() for cell in cells])
        for line, content in enumerate(islice(io.StringIO(text, newline=None), _HEADER_WITHIN), 1)
        for delimiter in ",;\t|"
        for cells in csv.reader([content[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
    ]
    best = max(candidates, key=lambda candidate: len(set(required) & set(candidate[2])), default=None)
    if best is None or not set(required) & set(best[2]):
        raise SheetError(
            f"line 1: no header with {', '.join(required)} in the first {_HEADER_WITHIN} lines; is it CSV?"
        )
    return best


def _check_header(line: int, header: list[str], required: Sequence[str], optional: Collection[str]) -> None:
    known = [*required, *optional]
    absent = [column for column in known if column not in header]
    for column in dict.fromkeys(header):
        if column in known and header.count(column) > 1:
            raise SheetError(f"line {line}: there are two columns named {column}")
        # Ignoring a misspelt column would silently put its default in force.
        if column not in known and (near := get_close_matches(column, absent, n=1, cutoff=0.85)):
            raise SheetError(f"line {line}: column {quoted(column)} is unknown; did you mean {near[0]}?")
    if missing := [column for column in required if column in absent]:
        raise SheetError(f"line {line}: the header {quoted(','.join(header))} lacks {', '.join(missing)}")
