#!/usr/bin/env bash
# Packs the programs in DIST/build/OS/ARCH, and writes their checksums. `make dist` calls it.
#
#   deploy/archive.sh DIST VERSION OS/ARCH...
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
cd "$1"
version=$2
shift 2

archives=()
for platform; do
  name=lastcall_${version}_${platform/\//_}
  rm -rf "$name" "$name.zip"
  mkdir "$name"
  cp "build/$platform"/lastcall* "$root/LICENSE" "$name"
  if [[ $platform == windows/* ]]; then
    zip -qrX "$name.zip" "$name"
    archives+=("$name.zip")
  else
    # Without the variable, macOS adds a ._ file for each entry.
    COPYFILE_DISABLE=1 tar -czf "$name.tar.gz" "$name"
    archives+=("$name.tar.gz")
  fi
  rm -r "$name"
done

sum=(shasum -a 256)
command -v sha256sum >/dev/null && sum=(sha256sum)
"${sum[@]}" "${archives[@]}" | tee checksums.txt
