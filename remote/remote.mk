# The remote libraries, and the process that serves each of a worker's clients.

REMOTE_LIBS := $(LIB)/remote/libcuda.so.1 $(LIB)/remote/libnvidia-ml.so.1
REMOTE_LINKS := $(REMOTE_LIBS:.1=)
REMOTE := $(REMOTE_LIBS) $(LIB)/worker-session
REMOTE_C_FILES := $(wildcard remote/*.[ch] remote/*/*.[ch])

native: $(REMOTE) $(REMOTE_LINKS)

$(REMOTE_LIBS): FLAGS = $(SHARED) -include remote/client/libc.h -Wl,-soname,$(@F) \
	-Wl,--no-as-needed -l:libpthread.so.0 -l:libdl.so.2
$(REMOTE_LIBS): $(filter-out remote/client/cuda_% remote/client/nvml_%,$(wildcard remote/client/*.c))
$(LIB)/remote/libcuda.so.1: $(wildcard remote/client/cuda_*.c)
$(LIB)/remote/libnvidia-ml.so.1: $(wildcard remote/client/nvml_*.c)
$(LIB)/worker-session: FLAGS = -ldl
$(LIB)/worker-session: $(wildcard remote/session/*.c)

$(REMOTE): $(wildcard remote/*.c) $(filter %.h,$(REMOTE_C_FILES)) $(HEADERS) Makefile remote/remote.mk
	@mkdir -p $(@D)
	$(COMPILE) -o $@ $(filter %.c,$^) $(FLAGS) -pthread

# numba opens the name with no version.
$(REMOTE_LINKS): %: | %.1
	ln -sf $(@F).1 $@
