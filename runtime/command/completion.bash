# Completion for reprieve(1). It takes the commands and their options from --help.
# shellcheck shell=bash

_reprieve() {
    local program=${1/#\~/$HOME} typed=$2 word choices=''
    COMPREPLY=()
    # Bash completes file names where nothing is offered here, as in the user's own command.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $word != -- ]] || return 0
    done
    if ((COMP_CWORD == 1)); then
        choices="--help --version $("$program" --help 2>/dev/null | sed -n 's/^  \([a-z]*\) .*/\1/p')"
    elif [[ $typed == -* ]]; then
        choices="--help $("$program" "${COMP_WORDS[1]}" --help 2>/dev/null |
            sed -n 's/^  \(--[a-z-]*=\?\).*/\1/p')"
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$typed")
    [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null || true
}

complete -o default -F _reprieve reprieve
