"""JSON as models write it. A slip is passed over only where the text can mean nothing else."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

MAX_DEPTH = 100
_MAX_CANDIDATES = 50

_STRING = r""" "(?:[^"\\]|\\.)*+"? | (?<=[\s{\[,:])'(?:[^'\\\n]|\\.)*+' """
_COMMENT = r"(?<=[\s{\[,]) (?: (?://|\#)[^\n]*+ | /\*.*?(?:\*/|\Z) )"
_STRUCTURE = re.compile(rf"{_STRING} | {_COMMENT} | [\[\]{{}}]", re.DOTALL | re.VERBOSE)
_TOKEN = re.compile(
    rf"(?P<string>{_STRING}) | (?P<comment>{_COMMENT}) | (?P<word>[\w.+-]++) | \S", re.DOTALL | re.VERBOSE
)
_OPENING = re.compile(r"[\[{]")
_DATA = re.compile(r"""[\[\s]*+(?:"|\{\s*+(?:["'/#]|\w++\s*+:))""")
# What is left of an object when a quote inside a string, or a brace too many, has closed it early.
_REMAINS = re.compile(r'"\s*+\}|,\s*+"\w++"\s*+:')
_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|.)|"', re.DOTALL)
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
# Valid escapes that are far likelier to be the start of a LaTeX command, a word boundary or a Windows path.
_MISREAD = re.compile(
    r"""\\(?=b|[fnrt][a-z])
         (?: b[a-z]*+ | [fr][a-z]++ | (?:text[a-z]*+|tfrac|tilde)\{
            | (?:times|theta|tau|tanh|triangle|therefore|nabla|notin)(?![a-zA-Z]) | neq(?![\w.]|[ ]?[=(,])
            | (?<=[$ (=]\\)(?:nu|ne|neg|not|to|top|tan)(?![a-zA-Z.])
            | (?<=\b[C-H]:\\)t[a-z]++ | (?<="[C-H]:\\)n[a-z][\w.-]*+(?=["\\]) )""",
    re.VERBOSE,
)


def misread_backslash(text: str) -> str | None:
    """What to tell a model whose JSON would turn `\\frac` into a form feed and "rac"; else None."""
    if "\\" not in text or not (found := _MISREAD.search(text.replace("\\\\", "//"))):
        return None
    return (
        f"JSON reads the start of {found[0][:20]} as a control character. "
        "Write a backslash as \\\\, or a control character that you do mean as \\u and four digits"
    )


def bracketed(text: str) -> Iterator[str]:
    """Each outermost {...} or [...]. Raises ValueError where that would be only a part of what was written."""
    position, after_object = 0, False
    for _ in range(_MAX_CANDIDATES):
        opening = _OPENING.search(text, position)
        if after_object and _REMAINS.search(text, position, opening.start() if opening else len(text)):
            raise ValueError('the JSON goes on after its last brace. Write a quote inside a string as \\"')
        if opening is None:
            return
        depth, start, position = 0, opening.start(), opening.end()
        for token in _STRUCTURE.finditer(text, start):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth > MAX_DEPTH:
                raise ValueError(f"the JSON is nested more than {MAX_DEPTH} deep")
            if depth == 0:
                position, after_object = token.end(), after_object or bool(_DATA.match(text, start))
                yield text[start:position]
                break
        else:
            if _DATA.match(text, start):
                raise ValueError('its JSON never closes. Give all of it, and write a quote inside a string as \\"')


def _string(token: str) -> str:
    """In JSON's quotes. Backslashes stand for themselves if none of them could be an escape."""
    quote, body = token[0], token[1:-1]
    escapes = {found for found in _ESCAPE.findall(body) if found not in ('"', f"\\{quote}")}
    valid = {found for found in escapes if len(found) > 2 or found[1] in "\\/bfnrt"}
    # Alone, these two may be Python's escapes as well as a backslash and a letter.
    if escapes - valid and (valid or "\\'" in escapes or re.search(r"\\x[0-9a-fA-F]{2}", body)):
        raise ValueError(f"{min(escapes - valid)} is no escape in JSON. Write each backslash as \\\\")
    written = {'"': '\\"', f"\\{quote}": json.dumps(quote)[1:-1]} | {e: json.dumps(e)[1:-1] for e in escapes - valid}
    return '"' + _ESCAPE.sub(lambda found: written.get(found[0], found[0]), body) + '"'


def _standard(text: str) -> str:
    """Without comments, single quotes, bare keys, Python's constants, and commas too many or too few at line ends."""
    tokens: list[re.Match[str]] = []
    quote = '"'
    for token in _TOKEN.finditer(text):
        quote = token[0][0] if token.lastgroup == "string" else quote
        # A comment with a quote in it may be the rest of a string.
        if token.lastgroup != "comment" or quote in token[0]:
            tokens.append(token)
    parts = [""]
    for place, token in enumerate(tokens):
        part, following = token[0], tokens[place + 1][0] if place + 1 < len(tokens) else ""
        if token.lastgroup == "string":
            part = _string(part)
        elif token.lastgroup == "word":
            part = f'"{part}"' if following == ":" else _CONSTANTS.get(part, part)
        elif part == "," and following in ("]", "}"):
            continue
        if following == ":" and parts[-1] not in "{," and "\n" in text[tokens[place - 1].end() : token.start()]:
            parts.append(",")
        parts.append(part)
    return " ".join(parts)


def loads(text: str) -> Any:
    """The value of something `bracketed`. Raises ValueError with what the model has to correct."""
    if problem := misread_backslash(text):
        raise ValueError(problem)
    try:
        return json.loads(text, strict=False)
    except ValueError:
        text = _standard(text)
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 30, 0) : error.pos + 20].strip()
        raise ValueError(f'its JSON is not valid near `{near}`. Write a quote inside a string as \\"') from None
