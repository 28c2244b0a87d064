"""A script that prints a PDF's pages or a file's tables as JSON. Its last line of errors is for the user."""

import json
import sys
import types
from pathlib import Path


def pages(name: str, most: int) -> list[str]:
    """It stops once they have more than `most` characters."""
    import pypdf

    texts: list[str] = []
    for page in pypdf.PdfReader(name).pages:
        texts.append(page.extract_text().strip())
        if (most := most - len(texts[-1])) < 0:
            break
    return texts


def main(kind: str, name: str, argument: str = "") -> object:
    if kind == "pdf":
        return pages(name, int(argument))
    from rolebus.tools.attachments import tables

    return [tables.of_csv(name, argument)] if kind == "csv" else tables.of_workbook(name)


if __name__ == "__main__":
    # Stand-ins for the packages above, so that this copy's modules are found, and none of the rest is loaded.
    for package, folder in zip(
        ("rolebus.tools.attachments", "rolebus.tools", "rolebus"), Path(__file__).parents, strict=False
    ):
        sys.modules[package] = types.ModuleType(package)
        sys.modules[package].__path__ = [str(folder)]
    try:
        print(json.dumps(main(*sys.argv[1:])))
    except Exception as error:
        cause = " ".join(str(error).split())
        sys.exit(cause if type(error) is ValueError else f"{type(error).__name__}: {cause}")
