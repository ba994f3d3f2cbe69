BUNDLE ?= $(BUILD)/gpu-check.tar.gz

BUNDLED := gpu-check prorata nomad-device-prorata prorata-runtime prorata-hook

# Tasks and containers run as nobody, so every file must be readable whatever the builder's umask.
$(BUNDLE): build dev-programs
	tar -C $(BUILD) --transform 's,^,gpu-check/,' --owner=0 --group=0 --mode=a+rX -czf $@ $(addprefix bin/,$(BUNDLED)) lib

# GPU_CHECK_FLAGS are for a run on this host, such as: -nomad nomad -runc runc
gpu-check: $(BUNDLE)
	@echo 'On a host with a GPU: tar xzf $(notdir $(BUNDLE)) && gpu-check/bin/gpu-check'
	@if [ -e /dev/nvidiactl ]; then $(BIN)/gpu-check $(GPU_CHECK_FLAGS); fi
