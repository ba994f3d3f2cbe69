PREFIX ?= /usr/local
GO ?= go
CFLAGS ?= -O2 -g
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null || echo v0.1.0)

# The tree that the targets fill. `make test` makes a second one with sanitizers.
BUILD ?= build
BIN := $(BUILD)/bin
LIB := $(BUILD)/lib/prorata

.PHONY: build native go-programs race-programs dev-programs
.PHONY: test test-unit test-e2e test-sanitized test-frameworks test-vm soak fuzz lint bench demo docs gpu-check fmt proto clean
.DELETE_ON_ERROR:

build: native go-programs

# ---- C ----

include native.mk

# ---- Go ----

# go-nvml's header marks functions that it binds as deprecated.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations
GO_LDFLAGS = -s -w -X github.com/prorata-gpu/prorata/internal/install.Version=$(VERSION)
GO_BUILD = $(GO) build -trimpath -ldflags '$(GO_LDFLAGS)'

STATIC_PROGRAMS := nomad-device-prorata containerd-shim-prorata-v1 prorata-runtime prorata-hook

go-programs:
	CGO_ENABLED=1 $(GO_BUILD) -o $(BIN)/ ./cmd/prorata
	CGO_ENABLED=0 $(GO_BUILD) -o $(BIN)/ $(addprefix ./cmd/,$(STATIC_PROGRAMS))

# The daemons with the race detector, for the e2e tests. The flags are those of `go test -race`, to share its cache.
race-programs:
	CGO_ENABLED=1 $(GO) build -race -ldflags '$(GO_LDFLAGS)' -o $(BUILD)/race/ \
		./cmd/prorata ./cmd/nomad-device-prorata ./cmd/containerd-shim-prorata-v1

dev-programs:
	CGO_ENABLED=0 $(GO_BUILD) -o $(BIN)/ ./tools/demo ./tools/gpu-check

# ---- Installing ----

include packaging/packaging.mk
include tools/gpu-check/gpu-check.mk

# ---- Outside programs, installed under .tools when a target first needs them ----

NOMAD = $(addsuffix /bin/nomad,$(shell scripts/tool nomad nomad=1.11.3))
LINTERS = $(shell scripts/tool lint golangci-lint=2.12.2 clang-format=22)

# SIM may be a spec of simulated devices, such as 310p3.
demo: build dev-programs
	@$(BIN)/demo -sim '$(SIM)' -nomad '$(or $(shell command -v nomad),$(NOMAD))'

# Rewrites docs/reference/cli.md from the commands' help. A unit test fails while it is out of date.
docs:
	$(GO) test ./cmd/prorata -count=1 -run '^TestReferenceIsCurrent$$' -update

# ---- Checking ----

# The commits that users run. `make compat` holds the tree against each.
RELEASED := e5bea21

include compat/compat.mk

SANITIZED := $(BUILD)/sanitized
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all

# One part at a time, also under -j: the e2e tests measure rates.
test:
	$(MAKE) test-unit UNIT_FLAGS=-race
	$(MAKE) -j2 build
	$(MAKE) test-e2e
	$(MAKE) test-sanitized

# Percent of the statements that the unit tests must reach. The package driver leaves out the generated driver/wire.
COVERAGE_FLOORS := hypervisor/...=80 operator=70 operator/...=70 driver=70
COVERAGE := $(BUILD)/coverage.out
# These start no goroutine, and their simulations take many times longer under the race detector.
SEQUENTIAL := hypervisor/internal/swap/policy hypervisor/internal/timeslice/policy operator/quota
UNIT_TEST = $(GO) test -count=1 -coverpkg=./hypervisor/...,./operator/...,./driver

test-unit:
	@mkdir -p $(BUILD)
	$(UNIT_TEST) $(UNIT_FLAGS) -coverprofile=$(COVERAGE) $$($(GO) list ./... | \
		grep -Ev -e '/prorata/(e2e|compat)(/|$$)' $(SEQUENTIAL:%=-e '/%$$')) >$(BUILD)/unit.log && \
		$(UNIT_TEST) $(filter-out -race,$(UNIT_FLAGS)) -coverprofile=$(COVERAGE).more $(SEQUENTIAL:%=./%) >>$(BUILD)/unit.log; \
		status=$$?; sed -E '/no test files|^\t.*\t\tcoverage:/d; s/\tcoverage:.*//' $(BUILD)/unit.log; exit $$status
	@tail -n +2 $(COVERAGE).more >>$(COVERAGE)
	@scripts/check-coverage $(COVERAGE) $(COVERAGE_FLOORS)

# PKG may name packages of e2e/, and RUN may be a pattern of the tests to run. The longest packages come first.
PKG ?= containers nomad operator install dashboard host stub swap remote soak internal/...
# Four tests run at a time: two in each of two packages, or all in the only one.
E2E_PARALLEL = $(if $(word 2,$(PKG)),-p 2 -parallel 2,-parallel 4)

test-e2e: build race-programs dev-programs
	PRORATA_TEST_BUILD=$(abspath $(BUILD)) PRORATA_TEST_RACE=1 $(GO) test -race -count=1 -timeout 40m \
		$(E2E_PARALLEL) $(if $(RUN),-run '$(value RUN)') $(addprefix ./e2e/,$(PKG))

test-sanitized:
	$(MAKE) -j2 native BUILD=$(SANITIZED) CFLAGS='$(SANITIZE)'
	$(GO) build -asan -o $(SANITIZED)/bin/ ./cmd/prorata
	PRORATA_TEST_BUILD=$(abspath $(SANITIZED)) ASAN_OPTIONS=verify_asan_link_order=0 $(GO) test -race -count=1 -p 1 \
		-run '^Test(AddPathExtends|Stub|Sim)|^Fuzz' ./e2e/stub ./e2e/swap ./e2e/remote ./e2e/host

# It installs PyTorch and llama.cpp, which take 10 GB. RUN may be a pattern of the tests to run.
test-frameworks: build
	PRORATA_TEST_BUILD=$(abspath $(BUILD)) $(GO) test -tags frameworks -count=1 -timeout 40m -parallel 2 \
		$(if $(RUN),-run '$(value RUN)') ./e2e/frameworks

# STEPS may be a pattern of the steps to run. With HOLD=1 the machine stays up afterwards.
test-vm: dist
	cd e2e/vm && PRORATA_TEST_BUILD=$(abspath $(BUILD)) PRORATA_TEST_DIST=$(abspath $(DIST)) \
		$(GO) test -tags vm -v -timeout 0 -run '^TestVM$$/$(if $(STEPS),^($(STEPS))$$)' $(if $(HOLD),-vm.hold)

SOAK ?= 10m
SEED ?= 0

soak: build
	PRORATA_TEST_BUILD=$(abspath $(BUILD)) $(GO) test -count=1 -timeout 0 -v -run '^Test(Swap)?Soak$$' ./e2e/soak -soak.time $(SOAK) -soak.seed $(SEED)

FUZZ ?= 10s

# Go fuzzes one test at a time.
fuzz: export PRORATA_TEST_BUILD = $(abspath $(BUILD))
fuzz: build
	@grep -r --include='*_test.go' --exclude-dir=.tools -o '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		echo "$$name"; $(GO) test "$${file%/*}" -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZ) -fuzzminimizetime 1s || exit; done

# RUN may be a pattern of the benchmarks to run.
# HAMI may be the path of a HAMi-core library, built elsewhere, to compare the stub with.
# LUPINE may be the build folder of lupine, to compare the worker with.
# OPENB may be the folder of the openb trace's lists, to compare the strategies, the operator with Nomad, and quotas with none.
bench: export PRORATA_BENCH_LUPINE = $(abspath $(LUPINE))
bench: export PRORATA_BENCH_OPENB = $(abspath $(OPENB))
bench: export PRORATA_BENCH_RELEASE = $(lastword $(COMPAT_RELEASES))/build
bench: build $(lastword $(COMPAT_RELEASES))/.built
	PRORATA_TEST_BUILD=$(abspath $(BUILD)) PRORATA_BENCH_HAMI='$(abspath $(HAMI))' $(GO) test -p 1 -run '^$$' \
		-bench '$(or $(value RUN),.)' -benchtime 1x -timeout 0 ./e2e/bench ./internal/cli/simulate ./operator/quota ./operator/workload

LINT_TAGS := vm,compat,frameworks

# golangci-lint caches findings with their paths, so another checkout's would escape //nolint and the exclusions.
lint: export GOLANGCI_LINT_CACHE = $(abspath $(BUILD))/lint-cache
lint:
	$(GO) vet -tags $(LINT_TAGS) ./...
	@$(GO) run ./tools/check-conditions $$($(GO) list -tags $(LINT_TAGS) -f '{{.Dir}}/*.go' ./...)
	PATH='$(LINTERS)/bin':"$$PATH"; golangci-lint run --build-tags $(LINT_TAGS) ./... && \
		clang-format --dry-run --Werror $(C_FILES)

fmt:
	PATH='$(LINTERS)/bin':"$$PATH"; golangci-lint fmt ./... && clang-format -i $(C_FILES)

# The generated code is committed, so that building needs no protoc.
proto:
	GOBIN=$(abspath .tools/bin) $(GO) install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
	GOBIN=$(abspath .tools/bin) $(GO) install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
	cd driver/wire && PATH='$(abspath .tools/bin):$(shell scripts/tool protoc libprotobuf)/bin':"$$PATH" \
		protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. *.proto

clean:
	rm -rf $(BUILD)
