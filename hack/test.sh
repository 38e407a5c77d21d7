#!/usr/bin/env bash
# Usage: test.sh 'PACKAGES' [FLAGS]. Runs `go test`, then lists what failed, and what was skipped
# for want of a program. The race detector is on where a C compiler exists; RACE=0 turns it off.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

read -ra patterns <<<"$1"
shift
packages=$(go list "${patterns[@]}") || exit

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

race=()
if [[ ${RACE:-1} == 0 ]]; then
  echo "The race detector is off."
elif command -v "$(go env CC)" >/dev/null; then
  export CGO_ENABLED=1
  race=(-race)
else
  echo "WARNING: no C compiler was found, so the race detector is off."
fi

# One build serves every package that runs the binary.
if [[ -z ${LASTCALL_BIN:-} && -d cmd/lastcall ]]; then
  export LASTCALL_BIN=$scratch/lastcall
  go build ${race[@]+"${race[@]}"} -o "$LASTCALL_BIN" ./cmd/lastcall || exit
fi

# Tests mostly wait, so more of them run at once than a small machine has cores.
# Cached results would not notice a changed binary or tool, hence -count=1.
# go vet is left to `make lint`. What the tests build shares its compiled packages with the linters and the real nodes.
export LASTCALL_SKIP_LOG=$scratch/skipped
status=0
run() { go test ${race[@]+"${race[@]}"} -exec 'env CGO_ENABLED=0' -vet=off -count=1 -parallel "${TEST_PARALLEL:-6}" -timeout 20m "$@" | tee -a "$scratch/output" || status=$?; }

# Several tests build programs. On a cold cache, each would compile the same libraries at the same time.
if [[ ${patterns[0]} == ./... ]]; then
  CGO_ENABLED=0 go build -o /dev/null ./cmd/lastcall || exit
fi

# These two drain against real deadlines. Beside other packages' compilers, their API server can stall for seconds.
real_time='/test/(controller|e2e)$'

# In Go 1.26, the timers of a synctest bubble share one context of the race detector, which crashes if two threads
# fire timers at once. One thread still finds races, since the detector goes by order, not by overlap.
# shellcheck disable=SC2086
if others=$(grep -Ev "$real_time" <<<"$packages"); then
  run -p "${TEST_PACKAGES:-3}" -cpu 1 $others "$@"
fi
# shellcheck disable=SC2086
if alone=$(grep -E "$real_time" <<<"$packages"); then
  run -p 1 $alone "$@"
fi

# A hung test is named only above thousands of lines of stacks.
if ((status)); then
  echo
  echo "=================== TESTS FAILED ==================="
  grep -E -A4 '^ *--- FAIL|^panic: |^WARNING: DATA RACE|^ThreadSanitizer: ' "$scratch/output" | cut -c1-300 | head -n 60
  grep -E '^FAIL.' "$scratch/output"
fi

if [[ -s $LASTCALL_SKIP_LOG ]]; then
  echo
  echo "================ TESTS WERE SKIPPED ================"
  sort "$LASTCALL_SKIP_LOG" | uniq -c | awk '{ printf "%4d need %s\n", $1, $2 }'
  echo "One needs root to install: sudo apt-get install prometheus-alertmanager"
  echo "'make test' installs the others if micromamba, mamba or conda is on PATH."
  echo "===================================================="
  [[ ${CI:-} == true ]] && status=1
fi
exit "$status"
