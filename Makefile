# Programs that you have already come first; hack/tools.sh fills in the rest.
TOOLS := $(CURDIR)/.tools/bin
export PATH := $(PATH):$(TOOLS)
# Generators and linters give results that depend on their version, so ours come first.
PINNED := PATH="$(TOOLS):$$PATH"

# Each setting of cgo compiles every dependency again, so only the race detector has it on.
export CGO_ENABLED := 0

# The linter's cache names files by their full path, and misjudges those of another checkout.
export GOLANGCI_LINT_CACHE ?= $(CURDIR)/bin/lint-cache

PKG ?= ./...
ARGS ?=

.DEFAULT_GOAL := help
.PHONY: help build tools test test-nodes lint generate check-generated check-api demo demo-cluster playground demo-nodes bench soak

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/lastcall
	go build -o bin/lastcall ./cmd/lastcall

tools: ## Install every program that tests and linters use into .tools/
	@hack/tools.sh

test: ## Run the tests (PKG=./engine ARGS='-run Resume -v' narrows them)
	@hack/tools.sh cluster imds moto helm release cfn tofu python debian
	@hack/test.sh '$(PKG)' $(ARGS)

test-nodes: ## Run the tests on real nodes; needs root (ARGS=-short leaves out near repeats; ARGS='-run NoRequest -count 10' repeats some)
	@hack/tools.sh nodes release
	go test -tags nodes -count=1 -timeout 90m -v ./test/nodes $(ARGS)

lint: ## Run go vet, golangci-lint, buf lint and actionlint
	@hack/tools.sh lint proto
	go vet -tags nodes $(PKG)
	$(PINNED) golangci-lint run $(PKG)
	if [ -f buf.yaml ]; then $(PINNED) buf lint; elif [ -d proto ]; then $(PINNED) buf lint proto; fi
	$(PINNED) actionlint .github/workflows/*.yml

generate: ## Rewrite the generated files
	@hack/tools.sh proto helm python
	$(PINNED) go generate ./...

check-generated: ## Fail if a generated file is stale or go.mod is untidy
	@hack/tools.sh proto helm python
	$(PINNED) hack/check-generated.sh

check-api: ## Fail if the released plugin SDK or protocol is broken
	@hack/tools.sh api
	$(PINNED) hack/check-api.sh

demo: ## Play a spot interruption on an in-memory cluster; needs only Go
	@echo 'Compiling the demo. The first time, that downloads and builds its libraries, which takes a few minutes.'
	go run ./test/demo $(ARGS)

demo-cluster: ## Play it with the real binary on a real control plane
	@hack/tools.sh cluster imds
	go run ./test/demo -cluster $(ARGS)

playground: ## Run a local cluster for the tutorial, until it is interrupted
	@hack/tools.sh cluster
	@echo 'Compiling and starting the cluster.'
	@go build -o bin/playground ./test/playground
	@exec bin/playground bin/kubeconfig

demo-nodes: ## Lose a real node under kubectl drain and under lastcall, and count the failed requests; needs root
	@hack/tools.sh nodes
	go run ./test/demonodes $(ARGS)

bench: ## Measure latency, storms and memory on a real control plane
	@hack/tools.sh cluster
	@$(call binaries,linux/$(shell $(GO) env GOARCH))
	LASTCALL_BIN=$(DIST)/build/linux/$(shell $(GO) env GOARCH)/lastcall go run ./test/bench $(ARGS)

soak: ## Run 10,000 terminations under faults; takes about an hour
	@hack/tools.sh cluster
	go run ./test/soak $(ARGS)

-include deploy/release.mk
