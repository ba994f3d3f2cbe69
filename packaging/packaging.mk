# Installing, removing, and the packages.

.PHONY: install uninstall dist dist-build

# Under sudo, Go is often not on PATH; what `make` has built is then installed as it is.
install: $(if $(shell command -v $(GO)),build)
	@tree=$$(mktemp -d) && trap 'rm -rf "$$tree"' EXIT && \
		packaging/stage '$(BUILD)' "$$tree" && DESTDIR='$(DESTDIR)' "$$tree/install.sh" '$(or $(PREFIX),/)'

uninstall:
	@'$(DESTDIR)$(PREFIX)/lib/prorata/uninstall'

DIST ?= $(BUILD)/dist
NFPM ?= $(addsuffix /bin/nfpm,$(shell scripts/go-tool nfpm github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0))

# The packages' binaries are built for an old glibc, so that they run wherever the stub does.
# With SYSROOT=/ they are built for this machine's.
SYSROOT ?= $(addsuffix /$(shell uname -m)-conda-linux-gnu/sysroot,$(shell \
	scripts/tool glibc-2.17 sysroot_linux-$(subst x86_,,$(shell uname -m))=2.17))
DIST_BUILD = $(BUILD)/for-$(if $(filter /,$(SYSROOT)),this,old)-glibc
ROOT = $(or $(realpath $(SYSROOT)),$(error no glibc 2.17 to build for: install micromamba, or give SYSROOT=/))
# With --sysroot alone, Debian's compiler still links to the host's libraries.
ROOT_CFLAGS = $(if $(filter /,$(ROOT)),,--sysroot=$(ROOT))
ROOT_LDFLAGS = $(if $(ROOT_CFLAGS),$(ROOT_CFLAGS) -B$(ROOT)/usr/lib64 -L$(ROOT)/usr/lib64 -L$(ROOT)/lib64)

dist-build:
	CGO_LDFLAGS='$(ROOT_LDFLAGS)' $(MAKE) build BUILD='$(DIST_BUILD)' CGO_CFLAGS='$(CGO_CFLAGS) $(ROOT_CFLAGS)' \
		CFLAGS='$(CFLAGS) $(ROOT_CFLAGS) -include packaging/glibc.h' LDFLAGS='$(LDFLAGS) $(ROOT_LDFLAGS)'

dist: dist-build
	@packaging/pack '$(or $(NFPM),$(error nfpm could not be built: give NFPM=PATH))' '$(DIST_BUILD)' '$(DIST)' '$(VERSION)' "$$($(GO) env GOARCH)"
