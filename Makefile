GO      ?= go
VERSION ?= $(shell git describe --tags --match 'v*' 2>/dev/null || echo 0.1.0)
# Downloads and the Debian base are kept between checkouts.
CACHE   ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/hostlayer-dev

export CGO_ENABLED := 0
# Without this tag containers/image wants C headers.
TAGS    := containers_image_openpgp
# The host programs go into images, so their bytes must not depend on the checkout's place.
GOBUILD := $(GO) build -tags $(TAGS) -trimpath -buildvcs=false \
	-ldflags '-s -w -buildid= -X github.com/hostlayer/hostlayer/internal/command.Version=$(VERSION:v%=%)'
GOTEST  := $(GO) test -trimpath

.PHONY: build demo test vet lint debian-base test-real clean

build:
	$(GOBUILD) -o bin/ ./cmd/...

demo: build
	$(GO) run -tags $(TAGS) -trimpath ./test/demo bin examples

test: build
	$(GOTEST) -count=1 -tags $(TAGS) ./...

vet:
	$(GO) vet -trimpath -tags $(TAGS),real,vm,faults,bench ./...

lint:
	golangci-lint run ./...

export HOSTLAYER_DEBIAN_TAR ?= $(CACHE)/debian-13.tar
DEBIAN_PACKAGES := systemd,systemd-sysv,udev,dbus,kmod,linux-image-cloud-amd64,systemd-boot,openssh-server,ca-certificates,iproute2,dracut

debian-base: $(HOSTLAYER_DEBIAN_TAR)

$(HOSTLAYER_DEBIAN_TAR):
	mkdir -p $(@D)
	mmdebstrap --variant=minbase --format=tar --include=$(DEBIAN_PACKAGES) trixie $@.part
	mv $@.part $@

test-real: build debian-base
	$(GOTEST) -count=1 -tags $(TAGS),real ./test/real/...

clean:
	rm -rf bin dist
