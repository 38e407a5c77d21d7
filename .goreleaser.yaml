# The archives, their SBOMs and their checksums. `make dist` and `make release` run this, and set its variables.
# It always runs as a snapshot, since deploy/release.sh checks the tag and does the publishing.
version: 2
project_name: lastcall
dist: dist/goreleaser

snapshot:
  version_template: "{{ .Env.VERSION }}"

builds:
  - main: ./cmd/lastcall
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64]
    ldflags: ["{{ .Env.LINK_FLAGS }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - wrap_in_directory: true
    files: [LICENSE]
    format_overrides:
      - goos: windows
        formats: [zip]

sboms:
  - artifacts: archive
    env: [SYFT_CHECK_FOR_APP_UPDATE=false]

checksum:
  name_template: checksums.txt

release:
  disable: true
