#!/usr/bin/env bash
# Publishes the commit that is checked out. `make release` calls it, with these variables:
#
#   REGISTRY  HOST/PATH. The image goes to REGISTRY/lastcall, and the chart to REGISTRY/charts/lastcall.
#   KEY       A cosign key, with its password in COSIGN_PASSWORD. No transparency log hears of its signatures.
#             "keyless" signs as the workflow, through Sigstore's public services.
#   GH_REPO   OWNER/NAME. If it is set, the archives become a GitHub release. They are in DIST in any case.
set -euo pipefail
cd "$(dirname "$0")/.."

image=$REGISTRY/lastcall
chart=$REGISTRY/charts/lastcall
tag=v$VERSION

refuse() {
  echo "Nothing was published: $*" >&2
  exit 1
}

[[ -n $REGISTRY ]] || refuse "set REGISTRY to where the image and the chart go, as HOST/PATH."
case $KEY in
  "") refuse "set KEY to a key from 'cosign generate-key-pair', or to 'keyless' for Sigstore's public services." ;;
  keyless) signing=(--yes) ;;
  *) signing=(--key "$KEY" --use-signing-config=false --tlog-upload=false) ;;
esac

for field in version appVersion; do
  declared=$(helm show chart deploy/chart | sed -n "s/^$field: //p")
  [[ $declared == "$VERSION" ]] || refuse "the release is $VERSION, but deploy/chart/Chart.yaml has the $field $declared."
done
tags=$(git tag --points-at HEAD)
grep -qxF "$tag" <<<"$tags" || refuse "the chart's version is $VERSION, so the commit needs the tag $tag. It has: ${tags:-none}"
changes=$(git status --porcelain)
[[ -z $changes ]] || refuse "the checkout differs from $tag:"$'\n'"$changes"

for reference in "$chart:$VERSION" "$image:$VERSION"; do
  digest=$(go run ./deploy/image digest "$reference") || refuse "the registry did not say whether $VERSION is published."
  [[ -z $digest ]] || refuse "$reference exists, and a version is never replaced. Release a new one."
done

# All that can fail without the registry comes before the first push.
make --no-print-directory dist SKIP=
cosign sign-blob "${signing[@]}" --bundle "$DIST/checksums.txt.sigstore.json" "$DIST/checksums.txt" >/dev/null

digest=$(go run ./deploy/image build --version "$VERSION" "$image:$VERSION" "$DIST"/goreleaser/lastcall_linux_*/lastcall)
pinned_image=$image@$digest
cosign sign "${signing[@]}" "$pinned_image"

# The pin is not among the values, or `helm upgrade --reuse-values` would keep the old image.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R deploy/chart "$scratch/chart"
cat >>"$scratch/chart/Chart.yaml" <<EOT
annotations:
  lastcall.dev/image-repository: $image
  lastcall.dev/image-digest: $digest
EOT
helm package "$scratch/chart" --destination "$scratch" >/dev/null
# The other tools use plain HTTP on loopback by themselves.
plain_http=false
[[ $REGISTRY != localhost:* && $REGISTRY != 127.0.0.1:* ]] || plain_http=true
helm push "$scratch/lastcall-$VERSION.tgz" "oci://$REGISTRY/charts" --plain-http=$plain_http
pinned_chart=$chart@$(go run ./deploy/image digest "$chart:$VERSION")
cosign sign "${signing[@]}" "$pinned_chart"

summary="Image: \`$pinned_image\`
Chart: \`oci://$pinned_chart\`"
if [[ -n ${GH_REPO:-} ]]; then
  files=("$DIST/checksums.txt" "$DIST/checksums.txt.sigstore.json")
  while read -r _ file; do
    files+=("$DIST/$file")
  done <"$DIST/checksums.txt"
  prerelease=false
  [[ $VERSION != *-* ]] || prerelease=true
  gh release create "$tag" --verify-tag --prerelease=$prerelease --title "lastcall $VERSION" \
    --notes "$summary"$'\n\n'"The [changelog](https://github.com/$GH_REPO/blob/$tag/CHANGELOG.md) says what an upgrade asks of you." "${files[@]}"
fi
printf 'Published lastcall %s.\n%s\nArchives: %s\n' "$VERSION" "${summary//\`/}" "$DIST"
