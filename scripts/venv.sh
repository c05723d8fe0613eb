# Sourced by the other scripts, with $root set to the checkout.

# ensure_venv PROFILE: make or refresh $root/.venv. PROFILE is "base", or "dev" (which includes it).
ensure_venv() {
    venv=$root/.venv
    # The path is part of the stamp because a moved virtual environment does not work.
    stamp="$(cksum <"$root/pyproject.toml") $root"
    if [ -x "$venv/bin/python" ]; then
        case $(cat "$venv/.stamp" 2>/dev/null) in
        "dev $stamp" | "$1 $stamp") return ;;
        *" $root" | "") ;;
        *) rm -rf "$venv" ;;
        esac
    fi

    echo "Setting up $venv (only needed when dependencies change)..." >&2
    case $1 in
    dev) target="$root[dev]" ;;
    *) target=$root ;;
    esac
    # Compiling every dependency takes longer than installing it, and Python compiles the few modules
    # that a run imports. The tests import nearly all, and some set-ups forbid Python to keep any.
    compile=
    if [ "$1" = dev ] || [ -n "${PYTHONDONTWRITEBYTECODE:-}" ]; then
        compile=yes
    fi

    if ! command -v uv >/dev/null; then
        install_with_pip </dev/null >&2 || exit 2
    elif ! install_with_uv </dev/null >&2; then
        # uv does not read pip's configuration, which may name the only index within reach.
        echo "uv failed. Trying pip..." >&2
        install_with_pip </dev/null >&2 || exit 2
    fi
    compile_source
    echo "$1 $stamp" >"$venv/.stamp"
}

# It runs in the checkout, so that uv does not read the settings of the caller's project.
install_with_uv() (
    cd "$root" || return
    if ! "$venv/bin/python" -c "" 2>/dev/null; then
        python=$(find_python 2>/dev/null) || python=${PYTHON:->=3.11}
        rm -rf "$venv"
        uv venv --quiet --python "$python" "$venv" || return
    fi
    # pip is there for adding extras, and for the tests.
    uv pip install --python "$venv/bin/python" ${compile:+--compile-bytecode} pip --editable "$target"
)

install_with_pip() {
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        python=$(find_python) || return
        echo "  making a virtual environment (this is all quicker where uv is installed)"
        "$python" -m venv --clear "$venv" || return
    fi
    bytecode=--no-compile
    [ -z "$compile" ] || bytecode=--compile
    {
        "$venv/bin/python" -u -m pip install --disable-pip-version-check "$bytecode" \
            --editable "$target" && echo "pip succeeded"
    } | show_pip_progress
}

# Shortens pip's output to a line for each package. Its errors do not pass through here. A pipe
# hides pip's exit status, so this fails unless the last line says that pip succeeded.
show_pip_progress() {
    status=1
    while read -r first second _; do
        case "$first $second" in
        "Collecting "*) echo "  fetching ${second%%[!A-Za-z0-9._-]*}" ;;
        "Installing collected") echo "  installing" ;;
        "pip succeeded") status=0 ;;
        esac
    done
    return $status
}

# Start-up takes several times longer without bytecode, which some set-ups tell Python not to write.
compile_source() {
    "$root/.venv/bin/python" -m compileall -q "$root/src" >&2 || true
}

find_python() {
    for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Treadle needs Python 3.11 or later. Install it, or name it in the PYTHON variable." >&2
    return 1
}
