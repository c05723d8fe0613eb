#!/bin/bash
# Usage, from the project's root: run.sh [cli] [libs] [ui] [thinking]
# Results are appended to $BENCH_OUT/*.jsonl.
#   BENCH_ROOT     where setup.sh put the peers      (default: ~/.cache/treadle-peerbench)
#   BENCH_PRODUCT  Treadle's checkout, with .venv    (default: the current directory)
#   BENCH_OUT      results directory                 (default: $BENCH_ROOT/results)
#   BENCH_PEERS, BENCH_LIBS, BENCH_ROUNDS, BENCH_FILES   space-separated lists (defaults below)
#   BENCH_REPEATS (startup samples), BENCH_TIMEOUT (seconds per CLI run), BENCH_CODEX_MODEL
set -u
here=$(cd "$(dirname "$0")" && pwd)
export BENCH_ROOT=${BENCH_ROOT:-$HOME/.cache/treadle-peerbench}
export BENCH_PRODUCT=${BENCH_PRODUCT:-$PWD}
python=$BENCH_ROOT/py/bin/python
peers=${BENCH_PEERS:-treadle claude codex opencode pi}
libs=${BENCH_LIBS:-treadle httpx2 pydantic-ai openai-agents langchain}

measure() {
    timeout 900 "$here/isolate.sh" "$python" "$here/$1" "${@:2}" || echo "FAILED: $*" >&2
}

for suite in ${@:-cli libs ui thinking}; do
    case $suite in
    cli)
        for peer in $peers; do
            measure cli_bench.py "$peer" startup
            for rounds in ${BENCH_ROUNDS:-200}; do
                measure cli_bench.py "$peer" read "$rounds"
                measure cli_bench.py "$peer" shell "$rounds"
            done
        done
        ;;
    libs) for lib in $libs; do measure lib_bench.py "$lib"; done ;;
    ui) for peer in treadle claude; do measure ui_bench.py "$peer"; done ;;
    thinking)
        for files in ${BENCH_FILES:-500 50000 500000}; do
            BENCH_TIMEOUT=600 measure thinking_bench.py treadle "$files"
        done
        ;;
    *) echo "unknown suite: $suite" >&2 && exit 2 ;;
    esac
done
