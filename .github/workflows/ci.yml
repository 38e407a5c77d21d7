name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # A test clones the repository.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      # The runner's image has conda, which hack/tools.sh uses, and Docker's containerd and runc, which the nodes use.
      # Docker's socket, data and iptables rules are out of their sight, so it can go on running.
      # Real nodes need root, and a cgroup with controllers of its own, which the runner's service lacks.
      - name: .ci/run
        run: |
          sudo --preserve-env env PATH="$PATH" HOME="$HOME" \
            systemd-run --scope --property Delegate=yes .ci/run
