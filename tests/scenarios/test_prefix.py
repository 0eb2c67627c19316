"""`meson install` into a folder of an ordinary user's."""

import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import ROOT

PROGRAM = """
#include <reprieve.h>
#include <stdio.h>
int main(void) { return puts(reprieve_version()) < 0; }
"""
OPTIONS = "-Dplugin=enabled -Dpython=enabled -Dtests=disabled -Dexamples=disabled -Dcuda=disabled"


@pytest.fixture
def shell():
    """Runs commands in a new home that holds the source, with a bare environment, never as root."""
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        identity = {}
        if os.geteuid() == 0:
            user = pwd.getpwnam("daemon")
            identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            os.chown(home, user.pw_uid, user.pw_gid)
        ignored = shutil.ignore_patterns(".*", "build", "shared")
        shutil.copytree(ROOT, Path(home, "source"), ignore=ignored)
        subprocess.run(["chmod", "-R", "a+rX", Path(home, "source")], check=True)

        def run(line, text=""):
            result = subprocess.run(
                ["sh", "-ec", line],
                cwd=home,
                env={"PATH": "/usr/bin", "HOME": home},
                input=text,
                capture_output=True,
                text=True,
                timeout=600,
                **identity,
            )
            assert result.returncode == 0, result.stdout + result.stderr
            return result.stdout.strip()

        yield run


def test_everything_runs_with_no_library_path(shell):
    shell(f"meson setup build source --prefix=$HOME/own --libdir=lib --buildtype=plain {OPTIONS}")
    shell("meson install -C build && rm -r build")
    version = shell("own/bin/reprieve --version").removeprefix("reprieve ")
    assert shell("ls own/share/man/man?/* own/share/bash-completion/*/reprieve | wc -l") == "4"

    flags = shell("PKG_CONFIG_PATH=own/lib/pkgconfig pkg-config --cflags --libs reprieve")
    assert shell(f"cc -x c - {flags} && ./a.out", PROGRAM) == version

    folder = shell("dirname $(find own -name '_reprieve*.so')")
    script = "import reprieve; print(reprieve.__version__)"
    assert shell(f"PYTHONPATH={folder} python3", script) == version

    cluster = 'source/contrib/private-slurm --plugstack "$(cat own/share/reprieve/*.conf)"'
    warden = shell(f"{cluster} -- srun --reprieve sh -c 'readlink /proc/$PPID/exe'")
    assert warden == shell("realpath own/bin/reprieve")
