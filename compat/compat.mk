# Checks the tree against each commit in RELEASED. See docs/internals/compatibility.md.

.PHONY: compat compat-golden

COMPAT_RELEASES = $(addprefix $(abspath $(BUILD))/released/,$(RELEASED))
COMPAT_TEST = PRORATA_TEST_BUILD='$(abspath $(BUILD))' PRORATA_TEST_RELEASES='$(COMPAT_RELEASES)' \
	PRORATA_TEST_NOMAD='$(NOMAD)' $(GO) test -tags compat -count=1 -timeout 20m ./compat

# RUN may be a pattern of the tests to run.
compat: build $(addsuffix /.built,$(COMPAT_RELEASES))
	$(COMPAT_TEST) $(if $(RUN),-v -run '$(RUN)')

# Has each release that has no golden files write them.
compat-golden: build $(addsuffix /.built,$(COMPAT_RELEASES))
	$(COMPAT_TEST) -v -run '^TestRecordGoldenFiles$$' -record

$(abspath $(BUILD))/released/%/.built:
	compat/build-release $* $(@D)
	touch $@
