# Builds the C: the stub, the simulator, the remote libraries and the CUDA programs.

COMPILE = $(CC) -std=gnu11 -D_GNU_SOURCE -Iinclude -Wall -Wextra -Wshadow -Werror $(CFLAGS) $(LDFLAGS)
# A library's own calls must not be caught by a preloaded one, and its state must outlive dlclose.
SHARED = -shared -fPIC -fvisibility=hidden -Wl,-Bsymbolic,-z,nodelete,-z,defs
# For a library that stands in for one of the CUDA toolkit's. As in NVIDIA's, each symbol's version is the SONAME, so
# two major versions can be loaded together. FUNCTIONS names the list of its exports.
TOOLKIT = -DLIBRARY_MAJOR=$(subst .,,$(suffix $@)) -DLIBRARY_FUNCTIONS='"toolkit/$(FUNCTIONS)_functions.h"' \
	-Wl,--default-symver
HEADERS := $(wildcard include/*.h include/*/*.h stub/*.h stub/*/*.h sim/*.h sim/*/*.h device/ascend/*.h tools/cuda-*/*.h)
SIM_LIBS := $(LIB)/sim/libcuda.so.1 $(LIB)/sim/libnvidia-ml.so.1
SIM_LATER_NVML := $(LIB)/sim/libnvidia-ml-limits.so.1
# Each directory tools/cuda-NAME is one CUDA program.
CUDA_PROGRAMS := $(patsubst tools/%/,$(LIB)/%,$(sort $(dir $(wildcard tools/cuda-*/*.c))))
PRELOADED := $(LIB)/libadd_path.so $(LIB)/libcuda.so $(LIB)/libcuda-swap.so
NATIVE := $(PRELOADED) $(SIM_LIBS) $(LIB)/sim/nvidia-smi $(LIB)/sim/libdcmi.so $(LIB)/sim/npu-smi $(CUDA_PROGRAMS)
NATIVE += $(SIM_LATER_NVML)

native: $(NATIVE)

PORTABLE = $(SHARED) -include include/old_glibc.h -Wl,--as-needed
# The SONAME is not the file's name, so that dlopen("libcuda.so") still finds the driver.
# Its hooks are short, and unless each starts a cache line their speed depends on the order in which they are linked.
STUB = $(PORTABLE) -falign-functions=64 -Istub -Wl,-soname,libprorata.so
$(LIB)/libcuda.so: FLAGS = $(STUB)
$(LIB)/libcuda.so $(LIB)/libcuda-swap.so: $(wildcard stub/*.c stub/core/*.[cS] stub/cuda/*.c stub/nvml/*.c)
# The stub of swappable tenants is the same with stub/swap around it.
$(LIB)/libcuda-swap.so: FLAGS = $(STUB) -include stub/swap/build.h -Wl,--version-script=stub/swap/exports.map
$(LIB)/libcuda-swap.so: $(wildcard stub/swap/*.[cS]) stub/swap/exports.map
$(LIB)/libadd_path.so: FLAGS = $(PORTABLE)
$(LIB)/libadd_path.so: $(wildcard stub/add_path/*.c)
$(SIM_LIBS) $(LIB)/sim/libdcmi.so: FLAGS = $(SHARED) -Wl,-soname,$(@F)
$(LIB)/sim/libcuda.so.1: $(wildcard sim/cuda_*.c sim/engine*.c) sim/state.c sim/cgroups.c sim/elements.c
$(LIB)/sim/libnvidia-ml.so.1 $(SIM_LATER_NVML): $(wildcard sim/nvml_*.c) sim/state.c sim/cgroups.c sim/engine.c
$(SIM_LIBS) $(SIM_LATER_NVML): sim/late_free.c sim/engine_link.c
$(SIM_LATER_NVML): FLAGS = $(SHARED) -Wl,-soname,libnvidia-ml.so.1
$(SIM_LATER_NVML): sim/memory_limits.c
$(LIB)/sim/nvidia-smi: sim/nvidia-smi.c
$(LIB)/sim/libdcmi.so: $(wildcard sim/dcmi_*.c)
$(LIB)/sim/npu-smi: FLAGS = -Wl,-rpath,'$$ORIGIN/../Ascend/driver/lib64/driver'
$(LIB)/sim/npu-smi: sim/npu-smi.c $(LIB)/sim/libdcmi.so
# The simulator serves only as the link-time stub here: any driver does at run time.
$(foreach program,$(CUDA_PROGRAMS),$(eval $(program): $(wildcard tools/$(notdir $(program))/*.c) $(SIM_LIBS)))

$(NATIVE): $(HEADERS) Makefile native.mk
	@mkdir -p $(@D)
	$(COMPILE) $(FLAGS) -o $@ $(filter %.c %.S %.so.1 %/libdcmi.so,$^) -ldl -pthread

include remote/remote.mk
include sim/toolkit/toolkit.mk

C_FILES = $(REMOTE_C_FILES) $(wildcard packaging/*.h include/*.h include/*/*.h stub/*.[ch] stub/*/*.[ch] \
	sim/*.[ch] sim/*/*.[ch] device/ascend/*.h tools/*/*.[ch] tools/*/cuda/*.cu) $(shell find e2e -name '*.[ch]')

.PHONY: lint-c-layers
lint: lint-c-layers
lint-c-layers:
	@CC='$(CC)' scripts/check-c-layers $(filter-out e2e/%,$(C_FILES))
