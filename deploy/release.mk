# The image, the archives and the release. The top Makefile includes this file.

# The chart's default image tag is its appVersion, so the two agree.
VERSION ?= $(shell sed -n 's/^appVersion: "\(.*\)"/\1/p' deploy/chart/Chart.yaml)
GO ?= go
DIST ?= dist
# gRPC's debug pages, which grpcnotrace leaves out, are never served.
BUILD_FLAGS ?= -trimpath -tags=grpcnotrace
LINK_FLAGS = -s -w -X main.version=$(VERSION)

IMAGE ?= lastcall
PUSH ?= false
WINDOWS_BASE ?=

ifeq ($(PUSH),true)
IMAGE_PLATFORMS = $(or $(PLATFORMS),linux/amd64 linux/arm64)
else
IMAGE_PLATFORMS = $(or $(PLATFORMS),linux/$(shell $(GO) env GOARCH))
IMAGE_OUTPUT = --output='$(DIST)'
endif

.PHONY: image image-windows dist release

image: ## Build the image into dist/; needs only Go (IMAGE=REGISTRY/lastcall PUSH=true pushes amd64 and arm64)
	@$(call image,$(VERSION),$(IMAGE_PLATFORMS))

image-windows: ## Build the Windows agent's image into dist/ (IMAGE=REGISTRY/lastcall PUSH=true pushes it as VERSION-windows)
	@test -n '$(WINDOWS_BASE)' || { echo "Set WINDOWS_BASE to Microsoft's windows-host-process-containers-base-image, or to your mirror of it." >&2; exit 2; }
	@$(call image,$(VERSION)-windows,windows/amd64,--windows-base='$(WINDOWS_BASE)')

# GoReleaser empties its folder first, so it gets one of its own. It has no flag for that folder or for the platforms.
dist: SKIP = sbom
dist: ## Build archives and checksums in dist/ (PLATFORMS='linux/amd64 darwin/arm64' narrows them)
	@hack/tools.sh goreleaser
	@sed -e 's|^dist: .*|dist: $(DIST)/goreleaser|' $(if $(PLATFORMS),-e 's|targets: .*|targets: [$(subst /,_,$(PLATFORMS:%=%,))]|') .goreleaser.yaml | \
		VERSION='$(VERSION)' LINK_FLAGS='$(LINK_FLAGS)' GOFLAGS="$$($(GO) env GOFLAGS) $(BUILD_FLAGS)" \
		goreleaser release --config=- --snapshot --clean --timeout=2h $(SKIP:%=--skip=%)
	@cd '$(DIST)/goreleaser' && mv $$(awk '{ print $$2 }' checksums.txt) checksums.txt ..

release: ## Publish the tagged commit's image, chart and archives (REGISTRY=HOST/PATH, and KEY=FILE or KEY=keyless)
	@hack/tools.sh release helm
	@VERSION='$(VERSION)' DIST='$(DIST)' REGISTRY='$(REGISTRY)' KEY='$(KEY)' deploy/release.sh

# binaries builds each platform's program into $(DIST)/build/OS/ARCH/.
binaries = for platform in $(1); do \
		echo "Building lastcall $(VERSION) for $$platform"; \
		GOOS=$${platform%/*} GOARCH=$${platform\#*/} $(GO) build $(BUILD_FLAGS) \
			-ldflags '$(LINK_FLAGS)' -o '$(DIST)/build/'$$platform/ ./cmd/lastcall || exit; \
	done

# image takes a tag, platforms and flags.
image = if [ '$(PUSH) $(IMAGE)' = 'true lastcall' ]; then echo 'Set IMAGE=REGISTRY/lastcall to say where to push the image.' >&2; exit 2; fi; \
	$(call binaries,$(2)); \
	$(GO) run ./deploy/image build --version='$(VERSION)' $(IMAGE_OUTPUT) $(3) '$(IMAGE):$(1)' $(2:%='$(DIST)/build/%/'lastcall*)
