"""Column names in a formula. Parsers only ever see an identifier that stands in for an awkward one."""

import keyword
import re
import unicodedata

_STAND_IN = re.compile(r"\b_q_((?:[0-9a-f]{2})*)_\b")
_TOKENS = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`(?P<quoted>(?:\\.|[^`\\])*)`|(?P<word>\w+)""", re.DOTALL)


def identifier(name: str) -> str:
    """Return the name if Python reads it unchanged, and otherwise a stand-in that spells out its bytes."""
    plain = re.fullmatch(r"\w+", name) and name.isidentifier() and unicodedata.is_normalized("NFKC", name)
    return name if plain and not (keyword.iskeyword(name) or _STAND_IN.match(name)) else f"_q_{name.encode().hex()}_"


def name_behind(word: str) -> str:
    """Undo `identifier`."""
    return bytes.fromhex(found[1]).decode() if (found := _STAND_IN.fullmatch(word)) else word


def with_identifiers(text: str) -> str:
    """Replace the names in backticks by identifiers. In such a name, a backslash escapes a backtick or a backslash."""

    def replaced(token: re.Match[str]) -> str:
        if token["quoted"] is not None:
            return " " + identifier(re.sub(r"\\([`\\])", r"\1", token["quoted"])) + " "
        return identifier(token[0]) if token["word"] and not token[0].isascii() else token[0]

    return _TOKENS.sub(replaced, text).strip()


def with_backticks(text: str) -> str:
    """Undo `with_identifiers`."""
    return _STAND_IN.sub(lambda found: "`" + re.sub(r"([`\\])", r"\\\1", name_behind(found[0])) + "`", text)
