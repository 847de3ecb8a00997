"""Column names in a formula. Parsers only ever see an identifier that stands in for an awkward one."""

import keyword
import re
import unicodedata

_STAND_IN = re.compile(r"\b_q_((?:[0-9a-f]{2})*)_\b")
_PIECES = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`(?P<quoted>(?:\\.|[^`\\])*)`|(?P<word>\w+)""", re.DOTALL)


def identifier(name: str) -> str:
    """The name itself where Python reads it unchanged, and otherwise a stand-in that spells out its bytes."""
    plain = re.fullmatch(r"\w+", name) and name.isidentifier() and unicodedata.is_normalized("NFKC", name)
    return name if plain and not (keyword.iskeyword(name) or _STAND_IN.match(name)) else f"_q_{name.encode().hex()}_"


def name_behind(word: str) -> str:
    """The inverse of `identifier`."""
    return bytes.fromhex(found[1]).decode() if (found := _STAND_IN.fullmatch(word)) else word


def with_identifiers(text: str) -> str:
    """Formula text without backticks. Between them, a backslash escapes a backtick or a backslash."""

    def replaced(piece: re.Match[str]) -> str:
        if piece["quoted"] is not None:
            return " " + identifier(re.sub(r"\\([`\\])", r"\1", piece["quoted"])) + " "
        return identifier(piece[0]) if piece["word"] and not piece[0].isascii() else piece[0]

    return _PIECES.sub(replaced, text).strip()


def with_backticks(text: str) -> str:
    """The inverse of `with_identifiers`."""
    return _STAND_IN.sub(lambda found: "`" + re.sub(r"([`\\])", r"\\\1", name_behind(found[0])) + "`", text)
