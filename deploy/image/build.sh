#!/usr/bin/env bash
# Builds the image from the programs in CONTEXT/linux/ARCH. `make image` calls it.
#
#   BUILDER=docker|buildah VERSION=... PUSH=true|false build.sh CONTEXT NAME:TAG linux/ARCH...
set -euo pipefail

context=$1 image=$2
shift 2
for platform; do
  if [[ $platform != linux/* ]]; then
    echo "The image is for Linux only; take $platform out of PLATFORMS." >&2
    exit 2
  fi
done
# BUILDER may carry options, as in "buildah --storage-driver vfs".
read -ra builder <<<"$BUILDER"
options=(--file "$(dirname "$0")/Dockerfile" --platform "$(IFS=,; echo "$*")" --build-arg "VERSION=$VERSION")

if [[ ${builder[0]} == *docker ]]; then
  output=--load
  [[ $PUSH == true ]] && output=--push
  "${builder[@]}" buildx build "${options[@]}" --tag "$image" "$output" "$context"
  exit
fi

# A list that is left from an earlier build would keep its old images.
"${builder[@]}" manifest rm "$image" >/dev/null 2>&1 || true
if (($# == 1)); then
  "${builder[@]}" build "${options[@]}" --tag "$image" "$context"
  push=(push)
else
  "${builder[@]}" rmi "$image" >/dev/null 2>&1 || true
  "${builder[@]}" build "${options[@]}" --manifest "$image" "$context"
  push=(manifest push --all)
fi
if [[ $PUSH == true ]]; then
  "${builder[@]}" "${push[@]}" "$image" "docker://$image"
fi
