#!/bin/bash
# What the scripts in this folder share. It is sourced, not run.
# shellcheck disable=SC2034 # the scripts use these variables
set -euo pipefail

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
VERSION=$(sed -n "s/^  version: '\(.*\)',$/\1/p" "$ROOT/meson.build")
readonly ROOT VERSION PACKAGES=$ROOT/build/packages SYSTEMS=${SYSTEMS:-/var/cache/reprieve-systems}
PATH=$ROOT/build/cuda/nvidia/cu13/bin:$PATH:/usr/local/cuda/bin:/usr/sbin:/sbin

heading() { printf '\n== %s (%d s)\n' "$*" "$SECONDS"; }
die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Shows the command's output only if it fails.
quietly() {
    local log
    log=$("$@" 2>&1 </dev/null) || die "$log"$'\n'"failed: $*"
}

# Sets $scratch to a new folder in the given one, which lasts as long as the script.
make_scratch() {
    scratch=$(mktemp -d "$1/reprieve.XXXXXX")
    chmod 755 "$scratch"
    trap 'rm -rf --one-file-system "$scratch"' EXIT
}

# Copies the working tree, less what git ignores, into a new folder.
copy_tree() {
    mkdir "$1"
    git -C "$ROOT" ls-files -z --cached --others --exclude-standard |
        tar -C "$ROOT" --null --files-from=- --ignore-failed-read --create |
        tar -C "$1" --extract --no-same-owner
}

# A package has the GPU path unless it is asked not to, so that none lacks it by accident.
choose_cuda() {
    cuda=enabled
    case $* in
    '') hash nvcc 2>/dev/null || die "put nvcc on the PATH, or give --no-cuda" ;;
    --no-cuda) cuda=disabled ;;
    *) die "usage: ${0##*/} [--no-cuda]" ;;
    esac
}

# Moves files of one kind into $PACKAGES, in place of those of an earlier build.
deliver() {
    mkdir -p "$PACKAGES"
    rm -f "$PACKAGES"/*."${1##*.}"
    mv "$@" "$PACKAGES"
    ls -1 "$PACKAGES"/*."${1##*.}"
}
