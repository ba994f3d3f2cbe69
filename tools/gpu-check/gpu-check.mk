BUNDLE ?= $(BUILD)/gpu-check.tar.gz

$(BUNDLE): build dev-programs
	tar -C $(BUILD) --transform 's,^,gpu-check/,' --owner=0 --group=0 -czf $@ bin/gpu-check bin/prorata lib

gpu-check: $(BUNDLE)
	@echo 'On a host with a GPU: tar xzf $(notdir $(BUNDLE)) && gpu-check/bin/gpu-check'
	@if [ -e /dev/nvidiactl ]; then $(BIN)/gpu-check; fi
