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
          REGISTRY: ${{ vars.REGISTRY }}
          REGISTRY_USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          : "${REGISTRY:?Set the repository variable REGISTRY to HOST/PATH}"
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USERNAME" --password-stdin <<<"$REGISTRY_PASSWORD"
          make release VERSION="${GITHUB_REF_NAME#v}" REGISTRY="$REGISTRY" KEY=keyless
