"""What a docstring says of a function and its parameters, in Google, NumPy, Sphinx or Epydoc style, or as a list."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable

_TITLES = "Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Attributes"
_FIELD = r"[:@](?:param|parameter|arg|argument|key|keyword|type|returns?|rtype|raises?|yields?)\b[^:\n]*+:"
# Where a description ends. The library would also end it at "Example:", which a model should see.
_SECTION = re.compile(rf"^(?:(?:#+ )?(?:{_TITLES}|Returns|Raises):?[ \t]*$|\w+\n-{{3,}}|{_FIELD})", re.MULTILINE)


def description(doc: str) -> str:
    return " ".join(_SECTION.split(doc)[0].split())


def _as_google(doc: str, names: Iterable[str]) -> str:
    """With other headings, bullets, dashes and entries that are not indented put in the form that the library reads."""
    doc = re.sub(rf"(?m)^(?:#+ )?(?:{_TITLES}):?[ \t]*\n+(?!---)", "Args:\n", doc)
    entry = rf"(?m)^( *+)([-*] +)?[`*]*({'|'.join(names)})[`*]*(?: ?\([^()\n]*\))?(?::| -+ )"
    return re.sub(entry, lambda found: f"{found[1] + ' ' * bool(found[2]) or ' '}{found[3]}: ", doc)


def parameter_descriptions(doc: str, names: Iterable[str]) -> dict[str, str]:
    from docstring_parser import ParseError, epydoc, google, numpydoc, rest

    # The library wants an underline of exactly its title's length.
    doc = re.sub(r"(?m)^(\w[\w ]*+)\n-{3,}$", lambda title: f"{title[1]}\n{'-' * len(title[1])}", doc)
    # It would add the prose below a list of fields to the last of them.
    fields = "\n".join(re.findall(rf"(?m)^{_FIELD}.*(?:\n[^:@\n].*|\n+ .*)*", doc))
    # Only this section, so that a malformed one on something else does not spoil it.
    arguments = google.GoogleParser([google.Section("Args", "param", google.SectionType.MULTIPLE)])
    styles = (
        (numpydoc.parse, doc),
        (rest.parse, fields),
        (epydoc.parse, fields),
        (arguments.parse, _as_google(doc, names)),
    )
    found: dict[str, str] = {}
    for parse, text in styles:
        with contextlib.suppress(ParseError, IndexError):
            for each in parse(f"\n{text}").params:
                if each.description:
                    found |= dict.fromkeys(map(str.strip, each.arg_name.split(",")), " ".join(each.description.split()))
    return found
