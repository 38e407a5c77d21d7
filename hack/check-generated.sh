#!/usr/bin/env bash
# Fails if `go generate` changes or adds a file, or if go.mod is not tidy.
# It compares before with after, so it also works with uncommitted changes.
set -euo pipefail
cd "$(dirname "$0")/.."

checksums() {
  git ls-files -z --cached --others --exclude-standard | sort -z | { xargs -0 cksum 2>/dev/null || true; }
}

before=$(checksums)
go generate ./...
if ! changed=$(diff <(echo "$before") <(checksums)); then
  echo "These generated files were stale; run 'make generate' and commit them:" >&2
  awk '/^[<>]/ { print "  " $4 }' <<<"$changed" | sort -u >&2
  exit 1
fi

if ! go mod tidy -diff; then
  echo "go.mod or go.sum is not tidy; run 'go mod tidy' and commit them." >&2
  exit 1
fi
