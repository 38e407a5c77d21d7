# The image and the release archives. The top Makefile includes this file.

# The chart's default image tag is its appVersion, so the two agree.
VERSION ?= $(shell sed -n 's/^appVersion: "\(.*\)"/\1/p' deploy/chart/Chart.yaml)
GO ?= go
DIST ?= dist
# gRPC's debug pages, which grpcnotrace leaves out, are never served.
BUILD_FLAGS ?= -trimpath -tags grpcnotrace

IMAGE ?= lastcall
PUSH ?= false
BUILDER ?=
WINDOWS_BASE ?=

# Docker's classic image store holds one platform for a tag, so only a push has both by default.
ifeq ($(PUSH),true)
IMAGE_PLATFORMS = $(or $(PLATFORMS),linux/amd64 linux/arm64)
else
IMAGE_PLATFORMS = $(or $(PLATFORMS),linux/$(shell $(GO) env GOARCH))
endif
DIST_PLATFORMS = $(or $(PLATFORMS),linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64)

.PHONY: image image-windows dist

image: ## Build the image lastcall:VERSION (IMAGE=REGISTRY/lastcall PUSH=true pushes amd64 and arm64)
	@builder=$$(BUILDER='$(BUILDER)' deploy/image/builder.sh) && $(call binaries,$(IMAGE_PLATFORMS)) && \
		VERSION='$(VERSION)' BUILDER="$$builder" PUSH='$(PUSH)' deploy/image/build.sh '$(DIST)/build' '$(IMAGE):$(VERSION)' $(IMAGE_PLATFORMS)

# Only buildx writes Windows layers, and an engine on Linux cannot load them.
image-windows: ## Build the Windows agent's image into dist/ (IMAGE=REGISTRY/lastcall PUSH=true pushes it as VERSION-windows)
	@test -n '$(WINDOWS_BASE)' || { echo "Set WINDOWS_BASE to Microsoft's windows-host-process-containers-base-image, or to your mirror of it." >&2; exit 2; }
	@builder=$$(BUILDER='$(or $(BUILDER),docker)' deploy/image/builder.sh) && $(call binaries,windows/amd64) && \
		$$builder buildx build --file deploy/image/Dockerfile.windows --platform windows/amd64 --provenance=false \
			--build-arg 'BASE=$(WINDOWS_BASE)' --build-arg 'VERSION=$(VERSION)' --tag '$(IMAGE):$(VERSION)-windows' \
			$(if $(filter true,$(PUSH)),--push,--output 'type=oci,dest=$(DIST)/lastcall_$(VERSION)_windows_image.tar') '$(DIST)/build'

dist: ## Build archives and checksums in dist/ (PLATFORMS='linux/amd64 darwin/arm64' narrows them)
	@$(call binaries,$(DIST_PLATFORMS))
	@deploy/archive.sh '$(DIST)' '$(VERSION)' $(DIST_PLATFORMS)

# binaries builds each platform's program into $(DIST)/build/OS/ARCH/.
binaries = for platform in $(1); do \
		echo "Building lastcall $(VERSION) for $$platform"; \
		CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform\#*/} $(GO) build $(BUILD_FLAGS) \
			-ldflags '-s -w -X main.version=$(VERSION)' -o '$(DIST)/build/'$$platform/ ./cmd/lastcall || exit; \
	done
