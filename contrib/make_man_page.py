#!/usr/bin/env python3
"""usage: make_man_page.py PAGE.scd SCDOC COMMAND

Prints a man page. What the command's --help and the headers say is taken from them, in place of
the lines @COMMANDS@, @FLAGS@ and @FUNCTIONS@.
"""

import re
import subprocess
import sys
from pathlib import Path

HEADERS = sorted(Path(__file__).resolve().parents[1].glob("runtime/include/*.h"))
OPTION = re.compile(r"^  (--[\w-]+)(\S*) +(.*(?:\n {4,}.*)*)", re.M)
COMMENTED_CALLS = re.compile(r"^/\* ((?:(?!\*/).)*)\*/\n((?:\w[^;{}]*;[^\n]*\n)+)", re.M | re.S)


def prose(text):
    """One line that scdoc reads as plain text, with `names` underlined."""
    escaped = re.sub(r"([\\*_]|^[-.#|\[\]:;])", r"\\\1", " ".join(text.split()))
    return escaped.replace("`", "_")


def help_of(command, *words):
    return subprocess.check_output([command, *words, "--help"], encoding="utf-8")


def options(text, prefix="--"):
    return "".join(
        f"*{prefix}{name[2:]}*{prose(value)}\n\t{prose(meaning)}\n\n"
        for name, value, meaning in OPTION.findall(text)
    )


def section(name, text):
    usage, *paragraphs = OPTION.sub("", text).split("\n\n")
    forms = "++\n".join(f"*{prose(line)}*" for line in usage.replace("usage:", "").splitlines())
    purpose = "".join(f"{prose(paragraph)}\n\n" for paragraph in paragraphs if paragraph.strip())
    return f"## {name}\n\n{forms}\n\n{purpose}{options(text)}"


def commands(command):
    names = re.findall(r"^  (\w+) ", help_of(command), re.M)
    return "".join(section(name, help_of(command, name)) for name in names)


def functions(header):
    text = f"## {header.name}\n\n"
    for comment, calls in COMMENTED_CALLS.findall(header.read_text(encoding="utf-8")):
        meaning = prose(re.sub(r"^ \*", "", comment, flags=re.M))
        declarations = re.findall(r"^(\w[^;]*;)", calls, re.M)
        text += "++\n".join(f"*{prose(call)}*" for call in declarations) + f"\n\t{meaning}\n\n"
    return text


def main(page, scdoc, command):
    command = str(Path(command).resolve())
    parts = {
        "COMMANDS": lambda: commands(command),
        "FLAGS": lambda: options(help_of(command, "run"), "--reprieve-"),
        "FUNCTIONS": lambda: "".join(map(functions, HEADERS)),
    }
    source = Path(page).read_text(encoding="utf-8")
    source = re.sub(r"^@(\w+)@\n\n", lambda mark: parts[mark[1]](), source, flags=re.M)
    subprocess.run([scdoc], input=source.encode(), check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
