"""The manual's pages and their examples."""

import re
from typing import NamedTuple

from harness import ROOT, reprieve

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^(?:<!-- not run: (.+) -->\n)?```(\w*)\n((?s:.*?))^```$", re.M)


class Example(NamedTuple):
    place: str  # the page's name and the line
    language: str
    code: str
    excuse: str | None  # why no test runs it

    def __str__(self):
        return self.place


def all_examples():
    for page in PAGES:
        text = page.read_text()
        for block in FENCED.finditer(text):
            line = text.count("\n", 0, block.start(3))
            yield Example(f"{page.name}:{line}", block[2], block[3], block[1])


def examples(language):
    found = [each for each in all_examples() if each.language == language and not each.excuse]
    assert found
    return found


def command_lines():
    text = "".join(page.read_text() for page in PAGES)
    return re.findall(r"^    (?:\$ )?(reprieve [a-z]+ .*)", text, re.M)


def help_of(*command):
    result = reprieve(*command, "--help")
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def commands():
    """Each command's options, by --help."""
    names = re.findall(r"^  (\S+)", help_of(), re.M)
    return {name: re.findall(r"^  (--[\w-]+)", help_of(name), re.M) for name in names}
