#!/usr/bin/env bash
# Prints the command that builds the image: BUILDER if it is set, else docker
# or buildah, whichever can. If none can, it says why.
set -euo pipefail

# fault PROGRAM [OPTION]... prints why that cannot build, or nothing.
fault() {
  if ! command -v "$1" >/dev/null; then
    echo "$1 is not on PATH"
  elif [[ $1 != *docker ]]; then
    return
  elif ! "$@" buildx version >/dev/null 2>&1; then
    echo "$1 has no buildx plugin"
  elif ! "$@" info >/dev/null 2>&1; then
    echo "$1 cannot reach its engine"
  fi
}

candidates=(docker buildah) faults=()
[[ -z ${BUILDER:-} ]] || candidates=("$BUILDER")
for candidate in "${candidates[@]}"; do
  read -ra words <<<"$candidate"
  found=$(fault "${words[@]}")
  if [[ -z $found ]]; then
    echo "$candidate"
    exit
  fi
  faults+=("$found")
done
echo "Building the image needs docker with buildx, or buildah:" >&2
printf '  %s\n' "${faults[@]}" >&2
exit 2
