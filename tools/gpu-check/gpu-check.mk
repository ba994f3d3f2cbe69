BUNDLE ?= $(BUILD)/gpu-check.tar.gz

BUNDLED := gpu-check prorata nomad-device-prorata prorata-runtime prorata-hook

# Tasks and containers run as nobody, so every file must be readable whatever the builder's umask.
# tar reads a copy, because it fails if a file gains a hard link meanwhile, as when Nomad builds a chroot.
$(BUNDLE): build dev-programs
	copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && mkdir "$$copy/bin" && \
		cp -a $(addprefix $(BIN)/,$(BUNDLED)) "$$copy/bin" && cp -a $(BUILD)/lib "$$copy" && \
		tar -C "$$copy" --transform 's,^,gpu-check/,' --owner=0 --group=0 --mode=a+rX -czf $@ bin lib

# GPU_CHECK_FLAGS are for a run on this host, such as: -nomad nomad -runc runc
gpu-check: $(BUNDLE)
	@echo 'On a host with a GPU: tar xzf $(notdir $(BUNDLE)) && gpu-check/bin/gpu-check'
	@if [ -e /dev/nvidiactl ]; then $(BIN)/gpu-check $(GPU_CHECK_FLAGS); fi
