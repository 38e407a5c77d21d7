name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

# Two runs for one tag could both find its version unpublished.
concurrency:
  group: release-${{ github.ref }}

jobs:
  check:
    uses: ./.github/workflows/ci.yml

  release:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write # the GitHub release
      packages: write # the image and the chart
      id-token: write # the signatures
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          # Nothing that another run has built goes into a release.
          cache: false
      # The runner's image has conda, which hack/tools.sh uses.
      - name: Publish
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          make release VERSION="${GITHUB_REF_NAME#v}" REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" KEY=keyless
