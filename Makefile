# Written for GNU make 3.81 and the BSD tools, which is what macOS has.

# The product, the control plane and the linters share Go's build cache only if they agree on this.
export CGO_ENABLED := 0

GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := _build/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
HELM_VERSION := v4.3.3
PINNED_HELM := _build/helm-$(HELM_VERSION)/helm
CHART := charts/cluster-autoscaler

ifndef VERSION
VERSION := $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
endif
STAMP := -X k8s.io/autoscaler/cluster-autoscaler/internal/version.stamped=$(VERSION)

# Releases carry the commit's date rather than the clock's, so that two builds of one commit are the same.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 0)
PLATFORMS ?= linux/amd64 linux/arm64
RELEASE_BINARIES := $(PLATFORMS:%=_build/release/%/cluster-autoscaler)
pack = rm -rf $(2) && cd hack/release && go run . $(1) -version '$(VERSION)' -epoch $(SOURCE_DATE_EPOCH) -license ../../LICENSE \
	-examples ../../examples -out ../../$(2) \
	$(foreach platform,$(PLATFORMS),$(platform)=../../_build/release/$(platform)/cluster-autoscaler)

KUBE_VERSION := $(shell awk '$$1 == "k8s.io/kubernetes" { print $$2; exit }' hack/controlplane/go.mod)
KUBE_VERSION_PARTS := $(subst ., ,$(KUBE_VERSION:v%=%))
KUBE_LDFLAGS := -s -w \
	-X k8s.io/component-base/version.gitVersion=$(KUBE_VERSION) \
	-X k8s.io/component-base/version.gitMajor=$(word 1,$(KUBE_VERSION_PARTS)) \
	-X k8s.io/component-base/version.gitMinor=$(word 2,$(KUBE_VERSION_PARTS))
CONTROL_PLANE := _build/controlplane
CONTROL_PLANE_LINKS := $(addprefix $(CONTROL_PLANE)/,etcd kube-apiserver kube-scheduler kube-controller-manager)
CONTROLLERS := _build/controllers
CONTROLLER_BINARIES := $(addprefix $(CONTROLLERS)/,kueue kwok volcano)

# What the rig runs. Whatever the caller supplies is not built. Paths are made absolute because tests run in their own folder.
absolute = $(if $(filter /%,$(firstword $(1))),$(1),$(CURDIR)/$(1))
RIG_NEEDS := $(if $(AUTOSCALER),,build) $(if $(KUBEBUILDER_ASSETS),,controlplane)
RIG_ENV := AUTOSCALER="$(call absolute,$(or $(AUTOSCALER),cluster-autoscaler))" \
	KUBEBUILDER_ASSETS="$(call absolute,$(or $(KUBEBUILDER_ASSETS),$(CONTROL_PLANE)))"
HELM_NEEDS := $(if $(HELM),,$(PINNED_HELM))
HELM_COMMAND := $(if $(HELM),$(if $(findstring /,$(HELM)),$(call absolute,$(HELM)),$(HELM)),$(CURDIR)/$(PINNED_HELM))

# Each end-to-end case has a control plane of its own. Two cores carry this many.
E2E_PARALLEL ?= 4

.PHONY: help build image dist controlplane test test-unit test-e2e test-integration soak fuzz churn bench \
	lint lint-chart demo patch-series clean $(RELEASE_BINARIES)
# The end-to-end cases have time limits, so nothing may compile beside them.
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' Makefile

build: ## Build ./cluster-autoscaler
	@echo "Building cluster-autoscaler: a few minutes the first time, seconds afterwards."
	go build -ldflags '$(STAMP)' -o cluster-autoscaler .

image: $(RELEASE_BINARIES) ## Build the OCI image into _build/image, without Docker
	$(call pack,image,_build/image)

dist: $(RELEASE_BINARIES) ## Build the release archives and their checksums into _build/dist
	$(call pack,archives,_build/dist)

demo: $(RIG_NEEDS) ## Watch GPU pools scale, a move and a gang on a local control plane (STAY=1 keeps it up)
	@go build -o _build/demo ./test/demo
	@$(RIG_ENV) exec _build/demo $(if $(filter-out 0,$(STAY)),-stay)

test: test-unit test-e2e ## Run the unit tests, then the end-to-end tests

# The race detector needs cgo everywhere but on macOS.
test-unit: ## Run the unit tests with the race detector
	@if [ "$$(go env GOOS)" = darwin ]; then \
		set -x; go test -race -timeout 30m ./...; \
	elif command -v "$$(go env CC | cut -d ' ' -f 1)" >/dev/null; then \
		set -x; CGO_ENABLED=1 go test -race -timeout 30m ./...; \
	else \
		echo "No C compiler found, and the race detector needs one: running the unit tests without -race."; \
		set -x; go test ./...; \
	fi
	@command -v promtool >/dev/null || echo "The alerts' cases were skipped: they need promtool, which comes with Prometheus."
	cd hack/release && go test ./...

test-e2e: $(RIG_NEEDS) $(HELM_NEEDS) ## Run the end-to-end tests (RUN=regexp picks cases)
	$(RIG_ENV) HELM="$(HELM_COMMAND)" go test -tags e2e -v -count 1 -timeout 30m -parallel $(E2E_PARALLEL) -run '$(value RUN)' ./test/e2e

test-integration: $(RIG_NEEDS) $(HELM_NEEDS) $(CONTROLLER_BINARIES) ## Test beside real Kueue, KWOK and gang schedulers (RUN=)
	$(RIG_ENV) HELM="$(HELM_COMMAND)" CONTROLLERS="$(call absolute,$(CONTROLLERS))" \
		go test -tags e2e -v -count 1 -timeout 45m -parallel $(E2E_PARALLEL) -run '$(value RUN)' ./test/integration

soak: ## Play 10,000 seeded stories of faults against the loop (STORIES=, SEED=)
	go test -count 1 -v -timeout 0 -run '^TestSimulation$$' ./core -rapid.checks $(or $(STORIES),10000) -rapid.seed $(or $(SEED),1)

fuzz: ## Run each fuzz target for 2 minutes (FUZZ_TIME=)
	@for file in $$(find . -name fuzz_test.go); do for target in $$(sed -n 's/^func \(Fuzz[A-Za-z]*\).*/\1/p' $$file); do \
		(set -x; go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(or $(FUZZ_TIME),2m) -fuzzminimizetime 10x $$(dirname $$file)) || exit 1; \
	done; done

churn: $(RIG_NEEDS) ## Look for growth while pools come and go for 30 minutes (CHURN_TIME=)
	$(RIG_ENV) go test -tags e2e -run '^$$' -bench Churn -benchtime 1x -timeout 0 ./test/bench -churn $(or $(CHURN_TIME),30m)

bench: $(RIG_NEEDS) ## Measure the binary on a large cluster, beside another if PEER='path flags' is given (NODES=, WORKLOADS=)
	$(RIG_ENV) go test -tags e2e -run '^$$' -bench SideBySide -benchtime 1x -timeout 0 ./test/bench \
		$(if $(PEER),-peer '$(call absolute,$(PEER))') $(if $(NODES),-nodes $(NODES)) $(if $(WORKLOADS),-workloads $(WORKLOADS))

lint: $(GOLANGCI_LINT) lint-chart ## Run go vet and golangci-lint on all code, and helm lint
	@for module in . $(dir $(wildcard hack/*/go.mod)); do \
		[ -n "$$(find $$module -name '*.go')" ] || continue; \
		(set -x; cd $$module && go vet -tags e2e ./... && "$(CURDIR)/$(GOLANGCI_LINT)" run --config "$(CURDIR)/.golangci.yml" ./...) || exit 1; \
	done

lint-chart: $(HELM_NEEDS) ## Run helm lint with the chart's defaults and with each example
	@for values in $(CHART)/values.yaml $(CHART)/examples/*.yaml; do \
		(set -x; "$(HELM_COMMAND)" lint --strict --quiet --values $$values $(CHART)) || exit 1; \
	done

controlplane: $(CONTROL_PLANE_LINKS) ## Build etcd and the Kubernetes control plane into _build/controlplane

patch-series: ## Export the template registry's commits into _build/patch-series
	@sh hack/patch-series.sh template-registry docs/proposals/template-registry.md _build/patch-series

clean: ## Remove everything that was built
	rm -rf _build cluster-autoscaler

$(RELEASE_BINARIES): _build/release/%/cluster-autoscaler:
	@echo "Building cluster-autoscaler for $*: several minutes the first time."
	GOOS=$(*D) GOARCH=$(*F) go build -trimpath -buildvcs=false -ldflags '-s -w $(STAMP)' -o $@ .

$(CONTROL_PLANE_LINKS): | $(CONTROL_PLANE)/controlplane
	@ln -sf controlplane $@

$(CONTROL_PLANE)/controlplane: $(wildcard hack/controlplane/*.go hack/controlplane/go.*)
	@echo "Building etcd, kube-apiserver, kube-scheduler and kube-controller-manager (Kubernetes $(KUBE_VERSION)) into $(CONTROL_PLANE)."
	@echo "This takes about 5 to 10 minutes the first time. To use your own instead, set KUBEBUILDER_ASSETS."
	@cd hack/controlplane && go build -ldflags "$(KUBE_LDFLAGS)" -o ../../$@ .

# Each is the one tool of the module in hack/ that has its name. Kueue and Volcano need older Kubernetes libraries, and so
# share nothing with the product in the build cache. Unoptimised, they build sooner.
$(CONTROLLERS)/kueue $(CONTROLLERS)/volcano: GCFLAGS := all=-N -l -dwarf=false
$(CONTROLLERS)/%: hack/%/go.mod hack/%/go.sum
	@echo "Building $* into $(@D): a few minutes the first time."
	@cd hack/$* && go build -gcflags '$(GCFLAGS)' -ldflags '-s -w' -o "$(call absolute,$@)" tool

$(GOLANGCI_LINT):
	@echo "Installing golangci-lint $(GOLANGCI_LINT_VERSION) into $(@D): a few minutes the first time."
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(PINNED_HELM):
	@echo "Installing helm $(HELM_VERSION) into $(@D): a few minutes the first time. To use your own instead, set HELM."
	GOBIN="$(CURDIR)/$(@D)" go install helm.sh/helm/v4/cmd/helm@$(HELM_VERSION)
