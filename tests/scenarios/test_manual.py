"""The manual, the man pages and the completion agree with the product."""

import re
import shlex
import subprocess

from harness import BUILD, COMMAND, PATIENCE, ROOT, clean_environment, reprieve
from manual import PAGES, all_examples, commands, examples, help_of

LIBRARY = BUILD / "runtime/run"
# What the fragments of C take as given. Those that need a GPU are linked, and not run.
PROGRAM = """
#include <reprieve_cuda.h>
#include <stdio.h>
%(outside)s
static float rows[1000][64], table[1000][64];
static reprieve_run *run;
static reprieve_status status;
static void *stream, *comm, *device_pointer;
static uint64_t rank, ranks = 1, count;
static int device;

int main(void)
{
    rows[999][63] = 1;
    if (reprieve_open(&run, "%(directory)s", NULL))
        return 1;
    %(inside)s
    if (reprieve_restore(run) || reprieve_save(run, "best"))
        return puts(reprieve_error());
    return reprieve_close(run) || %(failed)s;
}
"""
OUTSIDE_MAIN = re.compile(r"^#include .*?$|^static .*?^}$", re.M | re.S)


def call(*command, **options):
    options = {"env": clean_environment(), "timeout": PATIENCE} | options
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def man_page(name):
    """Its words, with no markup."""
    return re.sub(r"\\f.|\\&|\\(?=-)", "", (BUILD / "docs/man" / name).read_text())


def complete(line):
    words = shlex.join([str(COMMAND), *line.split(" ")])
    script = f"""
        source {shlex.quote(str(ROOT))}/runtime/command/completion.bash
        COMP_WORDS=({words}) && COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _reprieve "${{COMP_WORDS[0]}}" "${{COMP_WORDS[-1]}}" && echo "${{COMPREPLY[@]}}"
    """
    return call("bash", "-c", script).split()


def test_every_command_and_option_is_in_the_man_page_the_manual_and_the_completion():
    sections = dict(re.findall(r"^\.SS (\w+)$(.*?)(?=^\.S)", man_page("reprieve.1"), re.M | re.S))
    pages = [page.read_text() for page in PAGES]
    assert {"run", "ls"} < commands().keys() == sections.keys()
    assert complete("") == ["--help", "--version", *sections]
    for name, options in commands().items():
        assert f"| `reprieve {name} " in (ROOT / "docs/commands.md").read_text()
        offered = [word.rstrip("=") for word in complete(f"{name} --")]
        assert options and offered == ["--help", *options]
        assert re.findall(r"^(--[\w-]+)", sections[name], re.M) == options
        told = "".join(page for page in pages if f"reprieve {name}" in page)
        assert name == "run" or not [option for option in options if option not in told]


def test_completion_leaves_paths_and_the_users_own_command_to_the_shell():
    assert complete("ex") == ["export"]
    assert complete("export dir --o") == ["--only="]
    assert complete("export che") == complete("run -- python --") == []


def test_the_settings_page_and_the_plugins_man_page_follow_the_table():
    defaults = re.findall(r"^  --([\w-]+)=.*\(default: (.*)\)", help_of("run"), re.M)
    page = (ROOT / "docs/settings.md").read_text()
    assert defaults and re.findall(r"^\| `([\w-]+)` \| `(.*?)` \|", page, re.M) == defaults
    plugin = man_page("spank_reprieve.8")
    assert re.findall(r"^--reprieve-([\w-]+)=", plugin, re.M) == [name for name, _ in defaults]


def test_the_forms_on_the_settings_page_are_taken_and_the_ambiguous_ones_refused():
    page = (ROOT / "docs/settings.md").read_text()
    kinds = {"Duration": "lead", "Size": "memory", "Signal": "signal", "Off": "hang", "On": "every"}
    for kind, setting in kinds.items():
        forms = re.search(rf"^\| {kind} \| ((?:`.*?`(?:, )?)+)", page, re.M)[1]
        flags = [f"--{setting}={form}" for form in re.findall("`(.*?)`", forms)]
        assert "no command given" in reprieve("run", *flags).stderr
    refused = re.findall(r"^\| `(\w+=.*?)` \|", page, re.M)
    assert refused
    for assignment in refused:
        assert "; give " in reprieve("run", f"–{assignment}").stderr


def test_the_librarys_man_page_has_every_exported_function():
    exported = re.findall(r" T (\w+)", call("nm", "--dynamic", LIBRARY / "libreprieve.so"))
    declared = re.findall(r"^\w[\w ]* \*?(reprieve_\w+)\(.*\);", man_page("reprieve.3"), re.M)
    assert exported and not set(exported) - set(declared)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"
    assert not [page for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()]


def test_no_example_is_in_a_language_that_no_test_runs():
    assert {each.language for each in all_examples()} == {"bash", "c", "python"}


def build(source, program):
    flags = ["-std=c11", "-Wall", "-Wno-unused", "-Werror", f"-I{ROOT}/runtime/include"]
    link = [f"-L{LIBRARY}", "-lreprieve", f"-Wl,-rpath,{LIBRARY}"]
    call("cc", *flags, "-o", program, "-x", "c", "-", *link, input=source)


def as_program(code):
    if "int main" in code:
        return code
    outside, inside = "\n".join(OUTSIDE_MAIN.findall(code)), OUTSIDE_MAIN.sub("", code)
    parts = {"outside": outside, "inside": inside, "directory": "checkpoints", "failed": "0"}
    if "reprieve_load" in code:
        parts |= {"directory": "another", "failed": "table[999][63] != 1"}
    return PROGRAM % parts


def test_the_examples_in_c(tmp_path):
    """In each page's order, since a later one may read what an earlier one has saved."""
    for example in examples("c"):
        print(example)
        build(as_program(example.code), tmp_path / "example")
        if "device" not in example.code:
            folder = tmp_path / ("whole" if "int main" in example.code else "fragments")
            folder.mkdir(exist_ok=True)
            call(tmp_path / "example", cwd=folder)
    assert "step-000010000" in reprieve("ls", tmp_path / "whole/checkpoints").stdout
