#!/usr/bin/env bash
# Runs what `cargo xtask gpu-bundle` built. One item's failure or hang does not stop the others.
set -uo pipefail
shopt -s nullglob

usage() {
    cat <<'TEXT'
usage: run.sh [MODE] [NAME...] [-- ARGUMENT...]

  list       show what is here
  test       run the tests (the default)
  sanitize   run the tests under compute-sanitizer, with its leak check
  examples   run the examples
  bench      run the benchmarks
  all        run the tests, examples and benchmarks
  exec       run the rest of the line as a command: run.sh exec memlane info

A NAME keeps the items whose name contains it. ARGUMENTs go to every item.

  MEMLANE_TIMEOUT        seconds allowed per item (300)
  MEMLANE_TEST_REQUIRE   backends whose absence fails a test (cuda,opencl)

Items find the bundle at $MEMLANE_BUNDLE, its programs on PATH and its libraries on LD_LIBRARY_PATH.
TEXT
}

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export MEMLANE_BUNDLE=$here
export MEMLANE_TEST_REQUIRE=${MEMLANE_TEST_REQUIRE-cuda,opencl}
export PATH=$here/bin:$here/bench:$PATH
export LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
# cudarc does not try the file names that NVIDIA's wheels use, so it is given links to those files.
links=$here/.links
if [[ ! -d $links ]] && mkdir "$links" 2>/dev/null; then
    while read -r wheels; do
        for file in "$wheels"/*/lib/lib{nccl.so.2,cublas.so.13,cublasLt.so.13}; do
            name=${file##*/}
            ln -sf "$file" "$links/$name" && ln -sf "$file" "$links/${name%.*}"
        done
    done < <(python3 -c 'import nvidia; print(*nvidia.__path__, sep="\n")' 2>/dev/null)
fi
LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$links
limit=(timeout --kill-after=10 "${MEMLANE_TIMEOUT:-300}")
# Some ways of copying a folder lose the modes.
for file in "$here"/{tests,examples,bench,bin}/*; do
    [[ -x $file ]] || chmod +x "$file"
done

mode="test"
if (($#)) && [[ $1 != -- ]]; then
    mode=$1
    shift
fi
wrapper=()
case $mode in
    test) folders=(tests) ;;
    examples | bench) folders=("$mode") ;;
    all) folders=(tests examples bench) ;;
    sanitize)
        folders=(tests)
        PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
        export MEMLANE_TEST_SANITIZER=1 MEMLANE_TEST_SCALE=${MEMLANE_TEST_SCALE:-8}
        # Tests provoke API errors on purpose, and some never start CUDA.
        wrapper=(compute-sanitizer --tool memcheck --leak-check full --error-exitcode 86
            --report-api-errors no --require-cuda-init no)
        ;;
    list) cd "$here" && printf '%s\n' */* && exit ;;
    exec) exec "${limit[@]}" "$@" ;;
    -h | --help) usage && exit ;;
    *) echo "error: unknown mode $mode" >&2 && usage >&2 && exit 2 ;;
esac

names=()
while (($#)) && [[ $1 != -- ]]; do
    names+=("$1")
    shift
done
(($#)) && shift

items=()
for name in "${names[@]:-}"; do
    found=()
    for folder in "${folders[@]}"; do
        found+=("$here/$folder"/*"$name"*)
    done
    if ((${#found[@]} == 0)); then
        echo "error: nothing in ${folders[*]} matches '$name'; try run.sh list" >&2
        exit 2
    fi
    for item in "${found[@]}"; do
        [[ " ${items[*]:-} " == *" $item "* ]] || items+=("$item")
    done
done

log=$(mktemp)
trap 'rm -f "$log"' EXIT
summary=()
failed=0
for item in "${items[@]}"; do
    echo "== ${item#"$here"/}"
    start=$SECONDS
    "${limit[@]}" "${wrapper[@]}" "$item" "$@" </dev/null 2>&1 | tee "$log"
    status=${PIPESTATUS[0]}
    case $status in
        0) verdict=ok ;;
        124) verdict=TIMEOUT ;;
        *) verdict="FAILED($status)" ;;
    esac
    ((status == 0)) || failed=$((failed + 1))
    counts=$(grep -aoE '[0-9]+ passed; [0-9]+ failed; [0-9]+ ignored' "$log" | tail -n 1)
    summary+=("$(printf '%-11s %4ss  %s  %s' "$verdict" $((SECONDS - start)) "${item#"$here"/}" "$counts")")
done

echo "== summary"
printf '%s\n' "${summary[@]}"
echo "$failed of ${#items[@]} failed"
((failed == 0))
