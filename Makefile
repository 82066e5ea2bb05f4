GO      ?= go
VERSION ?= $(shell git describe --tags --match 'v*' 2>/dev/null || echo 0.2.0)
# Downloads and the Debian base are kept between checkouts.
CACHE   ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/hostlayer-dev

export CGO_ENABLED := 0
# Without this tag containers/image wants C headers.
TAGS    := containers_image_openpgp
# The host programs go into images, so their bytes must not depend on the checkout's place.
# Tests and linters take the same flags, so that each package is compiled once.
export GOFLAGS += -trimpath -buildvcs=false
GOBUILD := $(GO) build -tags $(TAGS) \
	-ldflags '-s -w -buildid= -X github.com/hostlayer/hostlayer/internal/version.Version=$(VERSION:v%=%)'
TESTENV := HOSTLAYER_BIN=$(CURDIR)/bin HOSTLAYER_TEST_CACHE=$(CURDIR)/.cache
GOTEST  := $(TESTENV) $(GO) test -count=1
# This go test makes an ordinary user root of a user namespace, and ends with the skips.
# Such a user's PATH lacks the folders of mkfs and sfdisk.
USERTEST := $(TESTENV) PATH="$$PATH:/usr/sbin:/sbin" $(GO) run ./internal/testkit/gotest

.PHONY: test-packages
.PHONY: test-damage build help check fmt-check test-quick test-race test-compat compat-goldens
.PHONY: demo demo-vm test-vm test-vm-core test-vm-now test vet lint debian-base service-bases ostree-base fuzz test-real test-faults test-faults-sample test-corpus test-butane bench parts install dist test-dist clean

# The operator has a target of its own, since the Kubernetes client takes minutes to compile.
PROGRAMS := ./cmd/hostlayer ./cmd/hostlayer-applier ./cmd/hostlayer-init

build: ## Build the builder and the host programs into bin/
	$(GOBUILD) -o bin/ $(PROGRAMS)

.PHONY: operator generate test-cluster demo-fleet
CONTROLLER_GEN ?= $(GO) run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0

operator: ## Build bin/hostlayer-operator
	$(GOBUILD) -o bin/ ./cmd/hostlayer-operator

generate: ## Write the CRDs and DeepCopy methods from operator/internal/api
	$(CONTROLLER_GEN) object crd paths=./operator/internal/api output:crd:dir=operator/deploy/crd

help: ## List the targets
	@awk -F ':.* ## ' '/^[a-z-]+:.* ## / { printf "  %-19s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: build ## Build an image, install it in a scratch folder, update and roll back
	$(GO) run -tags $(TAGS) ./test/demo bin examples

test: build ## Run the package and end-to-end tests
	$(USERTEST) -count=1 -timeout 30m -tags $(TAGS) ./...

check: fmt-check vet lint test-quick ## Format, vet, lint and quick tests: run it before a commit

.PHONY: docs
docs: ## Write docs/reference-*.md and the schema from the code
	$(GO) test -tags $(TAGS) -run '^TestReference' $(dir $(shell find . -name reference_test.go -not -path './.*')) -update-docs

fmt-check: ## List the files that gofmt would change
	@files=$$(gofmt -l .) && test -z "$$files" || { echo "run gofmt -w on:" $$files; exit 1; }

# Go's test cache answers for the packages that have not changed.
test-quick: build ## Run the tests but for test/e2e and test/damage
	$(USERTEST) -tags $(TAGS) $$($(GO) list -tags $(TAGS) ./... | grep -v -e /test/e2e -e /test/damage)

# The race detector needs cgo, and with cgo the btrfs driver would want C headers.
# By default it sleeps at each exit, and a test starts a process for every layer.
test-race: build ## Run the race detector on the packages that use goroutines
	packages=$$(.ci/concurrent-packages -tags $(TAGS)) && \
		CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 $(USERTEST) -count=1 -race -tags $(TAGS),exclude_graphdriver_btrfs $$packages

COMPAT := HOSTLAYER_RELEASES=$(abspath $(CACHE))/releases $(USERTEST) -count=1 -timeout 30m -tags $(TAGS),compat ./test/compat

test-compat: build ## Mix the released programs with today's
	$(COMPAT) -run '^TestMixed'

compat-goldens: ## Have the released programs write their fixtures again (root)
	$(COMPAT) -run '^TestWriteGoldens$$' -args -write

FUZZTIME ?= 2m

fuzz: ## Run each fuzz target for FUZZTIME
	test/fuzz.sh $(GO) test -tags $(TAGS) -fuzztime $(FUZZTIME)

vet: ## Run go vet, on every suite too
	$(GO) vet -tags $(TAGS),real,vm,faults,bench,dist,packages,compat,cluster ./...

lint: ## Run golangci-lint
	golangci-lint run ./...

export HOSTLAYER_DEBIAN_TAR ?= $(CACHE)/debian-13.tar
DEBIAN_PACKAGES := systemd,systemd-sysv,udev,dbus,kmod,linux-image-cloud-amd64,systemd-boot,openssh-server,ca-certificates,iproute2,dracut
# The packages whose own units and settings must draw no false alarm.
PACKAGES_TAR := $(CACHE)/debian-13-packages.tar

debian-base: ## Make a Debian 13 base image in CACHE
	test/debian-base.sh $(HOSTLAYER_DEBIAN_TAR) $(DEBIAN_PACKAGES)

# The further packages of the second give the accounts of the first other IDs.
SERVICE_PACKAGES := $(DEBIAN_PACKAGES),redis-server,chrony,nginx,sudo

service-bases: ## Make the two bases with real services that test-vm moves a host between
	test/debian-base.sh $(HOSTLAYER_DEBIAN_TAR:.tar=)-services-1.tar $(SERVICE_PACKAGES)
	test/debian-base.sh $(HOSTLAYER_DEBIAN_TAR:.tar=)-services-2.tar $(SERVICE_PACKAGES),postgresql,cron

# Holds back the security suite, but for the packages and priority in $(1).
security-only = --setup-hook='printf "Package: %s\nPin: release l=Debian-Security\nPin-Priority: %s\n\n" $(1) "*" -1 >"$$1/etc/apt/preferences.d/held"' \
	--customize-hook='rm "$$1/etc/apt/preferences.d/held"'

.PHONY: delta-bases full-bases
delta-bases: ## Make three bases in CACHE: with no security update, with OpenSSL's, and with all
	test/cached-base.sh $(CACHE)/delta-old.tar $(DEBIAN_PACKAGES) $(call security-only,)
	test/cached-base.sh $(CACHE)/delta-ssl.tar $(DEBIAN_PACKAGES) $(call security-only,src:openssl 500)
	test/cached-base.sh $(CACHE)/delta-new.tar $(DEBIAN_PACKAGES)

full-bases: ## Make the first two of those with the packages of examples/base
	test/cached-base.sh $(CACHE)/full-old.tar "$$(cat examples/base/packages.txt)" $(call security-only,)
	test/cached-base.sh $(CACHE)/full-ssl.tar "$$(cat examples/base/packages.txt)" $(call security-only,src:openssl 500)

OSTREE_BASE     := $(HOSTLAYER_DEBIAN_TAR:.tar=)-ostree
OSTREE_PACKAGES := systemd,systemd-sysv,udev,dbus,kmod,linux-image-cloud-amd64,iproute2,dracut,ostree-boot,grub-efi-amd64-bin

ostree-base: ## Make the base of the ostree host that test-vm boots (root)
	test/debian-base.sh $(OSTREE_BASE)-stock.tar $(OSTREE_PACKAGES)
	test/vm/ostree-base.sh $(OSTREE_BASE)-stock.tar $(OSTREE_BASE)

$(PACKAGES_TAR).oci: $(PACKAGES_TAR)
	rm -rf $@ $@.part
	umoci init --layout $@.part
	umoci new --image $@.part:13
	umoci raw add-layer --image $@.part:13 $<
	umoci gc --layout $@.part
	mv $@.part $@

$(PACKAGES_TAR): test/packages/packages.txt
	mkdir -p $(@D)
	mmdebstrap --variant=minbase --format=tar --include=$$(paste -sd, $<) trixie $@.part
	mv $@.part $@

test-packages: build $(PACKAGES_TAR).oci ## Lint the units and settings of over 100 Debian packages
	HOSTLAYER_PACKAGES_TAR=$(abspath $(PACKAGES_TAR)) $(GOTEST) -tags $(TAGS),packages -v ./test/packages

test-real: build debian-base ## Test on Debian with real registries and tools (root)
	$(GOTEST) -tags $(TAGS),real -timeout 30m ./test/real/...

FAULTS := cd test/faults && $(GOTEST) -tags $(TAGS),faults -timeout 4h -parallel 12
SEED   ?= 1

test-faults: build ## Kill commands and cut their power (root)
	$(FAULTS) -args -seed $(SEED) -kills 170 -cuts 60 -min-kills 1200 -min-cuts 400 -min-faults 2000

test-faults-sample: build ## Run CI's part of test-faults
	$(FAULTS) -run TestKillsAndPowerCuts -args -seed $(SEED) -kills 1 -cuts 1

test-damage: build ## Damage a host's files 1,000 times, and repair each
	$(USERTEST) -count=1 -tags $(TAGS) -timeout 1h -parallel 4 -v ./test/damage -args -seed $(SEED) -cases 1000 -hosts 4

# .ci/install puts etcd, kube-apiserver and kubectl there.
test-cluster demo-fleet test-vm test-vm-node bench: export PATH := $(PATH):$(abspath $(CACHE))/tools/bin

test-cluster: build operator ## Roll images out to offline hosts through a real API server
	HOSTLAYER_RELEASES=$(abspath $(CACHE))/releases $(USERTEST) -count=1 -timeout 30m -tags $(TAGS),cluster ./test/cluster

demo-fleet: build operator ## Show a rollout to three offline hosts
	$(GO) run -tags $(TAGS) -exec 'unshare --map-root-user --mount' ./test/demo-fleet

test-vm: build operator debian-base service-bases full-bases node-base ostree-base ## Boot hosts in QEMU
	$(GOTEST) -tags $(TAGS),vm -timeout 2h -v ./test/vm

test-vm-core: build debian-base ## Run CI's part of test-vm: one host's life
	$(GOTEST) -tags $(TAGS),vm -timeout 30m -v -run '^TestCore' ./test/vm

# The failed soft reboots are left to test-vm, so that CI's boots fit in 15 minutes.
test-vm-now: build debian-base ## Run CI's part of test-vm: updates without a reboot
	$(GOTEST) -tags $(TAGS),vm -timeout 30m -v -run '^TestNow' -skip 'TestNow/^a_soft_reboot_' ./test/vm

.PHONY: node-base test-vm-node
node-base: ## Make the base of examples/node in CACHE, with the tests' small kernel
	test/cached-base.sh $(HOSTLAYER_DEBIAN_TAR:.tar=)-node.tar "$(DEBIAN_PACKAGES) $$(grep -v '^#' examples/node/packages.txt)" \
		--customize-hook="$$(cat examples/node/hook.sh)"

test-vm-node: build operator debian-base node-base ## Run one part of test-vm: a Kubernetes node that the operator updates
	$(GOTEST) -tags $(TAGS),vm -timeout 1h -v -run '^TestNode' ./test/vm

demo-vm: ## Boot Debian in QEMU, update it and log in
	@examples/vm/needs.sh
	$(MAKE) build debian-base
	$(GOBUILD) -o .cache/ ./examples/vm/machine
	examples/vm/demo.sh bin oci:$(abspath $(HOSTLAYER_DEBIAN_TAR)).oci:13 .cache/machine

# The corpus of real MachineConfigs is not ours to ship, so it lies beside the repository.
CORPUS_CHECK := ../shared/tools/check-corpus

test-corpus: build ## Check real MachineConfigs against an independent reading
	@if [ -e $(CORPUS_CHECK) ]; then $(CORPUS_CHECK) bin/hostlayer; else echo "skipped: $(CORPUS_CHECK) is absent"; fi

BUTANE_CHECK := ../shared/tools/check-butane

test-butane: build ## Check real Butane files against what Butane makes of them
	@if [ -e $(BUTANE_CHECK) ]; then $(BUTANE_CHECK) bin/hostlayer; else echo "skipped: $(BUTANE_CHECK) is absent"; fi

# ROWS picks some of the rows that docs/performance.md lists, as in ROWS='warm|stage'.
ROWS ?= .*

bench: build operator debian-base delta-bases ## Run the benchmarks, or those in ROWS
	cd test/bench && $(GOTEST) -tags $(TAGS),bench -timeout 1h -run 'TestBench/^($(ROWS))$$'

PREFIX ?= /usr/local
ARCHES ?= amd64 arm64
# The operator takes minutes to compile for each architecture, so CI asks for its own alone.
OPERATOR_ARCHES ?= $(ARCHES)
NATIVE  = $(shell $(GO) env GOHOSTARCH)
PARTS  := .cache/parts
NFPM   ?= $(GO) run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.45.2
parts dist: export SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || date +%s)

parts:
	rm -rf $(PARTS)
	for arch in $(sort $(ARCHES) $(NATIVE)); do GOOS=linux GOARCH=$$arch $(GOBUILD) -o $(PARTS)/linux-$$arch/ $(PROGRAMS) || exit; done
	for side in builder applier; do $(GO) run -tags $(TAGS) ./$$side/internal/cli/manual $(PARTS)/share || exit; done

install: parts ## Install below PREFIX
	packaging/place.sh $(PARTS) $(NATIVE) '$(DESTDIR)$(PREFIX)'

dist: parts ## Make the archives, packages and the operator's image in dist/
	rm -rf dist && mkdir dist
	for arch in $(ARCHES); do NFPM='$(NFPM)' packaging/pack.sh $(PARTS) $$arch $(VERSION:v%=%) dist || exit; done
	for arch in $(OPERATOR_ARCHES); do GOOS=linux GOARCH=$$arch $(GOBUILD) -o $(PARTS)/operator-$$arch ./cmd/hostlayer-operator || exit; done
	$(GO) run ./packaging/image dist/hostlayer-operator-$(VERSION:v%=%).oci.tar $(VERSION:v%=%) $(foreach arch,$(OPERATOR_ARCHES),$(arch)=$(PARTS)/operator-$(arch))
	cd dist && sha256sum hostlayer-* >SHA256SUMS

test-dist: build dist debian-base ## Test those packages (root)
	HOSTLAYER_OPERATOR_ARCHES='$(OPERATOR_ARCHES)' $(GOTEST) -tags $(TAGS),dist -timeout 30m ./test/dist

clean: ## Remove what was built
	rm -rf bin dist .cache
