# The remote libraries, and the process that serves each of a worker's clients.

REMOTE_DRIVER := $(LIB)/remote/libcuda.so.1 $(LIB)/remote/libnvidia-ml.so.1
REMOTE_RUNTIME := $(addprefix $(LIB)/remote/libcudart.so.,12 13)
REMOTE_BLAS := $(addprefix $(LIB)/remote/libcublas.so.,12 13)
REMOTE_BLAS_LT := $(addprefix $(LIB)/remote/libcublasLt.so.,12 13)
REMOTE_DNN := $(LIB)/remote/libcudnn.so.9
REMOTE_MATH := $(REMOTE_BLAS) $(REMOTE_BLAS_LT) $(REMOTE_DNN)
REMOTE_LINKS := $(REMOTE_DRIVER:.1=)
REMOTE := $(REMOTE_DRIVER) $(REMOTE_RUNTIME) $(REMOTE_MATH) $(LIB)/worker-session
REMOTE_C_FILES := $(wildcard remote/*.[ch] remote/*/*.[ch])

native: $(REMOTE) $(REMOTE_LINKS)

CLIENT = $(SHARED) -include remote/client/libc.h -Wl,-soname,$(@F) \
	-Wl,--no-as-needed -l:libpthread.so.0 -l:libdl.so.2

$(REMOTE_DRIVER): FLAGS = $(CLIENT)
$(REMOTE_DRIVER): $(filter-out remote/client/cuda_% remote/client/nvml_%,$(wildcard remote/client/*.c))
$(REMOTE_DRIVER): remote/channel.c remote/table.c remote/blas_status.c
$(LIB)/remote/libcuda.so.1: $(wildcard remote/client/cuda_*.c) remote/digest.c
$(LIB)/remote/libnvidia-ml.so.1: $(wildcard remote/client/nvml_*.c)

OVER_DRIVER = $(CLIENT) $(TOOLKIT) -Wl,--enable-new-dtags,-rpath,'$$ORIGIN' $(LIB)/remote/libcuda.so.1

$(REMOTE_RUNTIME) $(REMOTE_MATH): $(LIB)/remote/libcuda.so.1
$(REMOTE_RUNTIME) $(REMOTE_MATH): private FLAGS = $(OVER_DRIVER)
$(REMOTE_RUNTIME): $(wildcard remote/runtime/*.c)
$(REMOTE_MATH): $(addprefix remote/,math/forward.c math/handles.c math/unsupported.c math_wire.c table.c)
$(REMOTE_BLAS): FUNCTIONS = cublas
$(REMOTE_BLAS): remote/math/cublas.c remote/blas_status.c
$(REMOTE_BLAS_LT): FUNCTIONS = cublas_lt
$(REMOTE_BLAS_LT): remote/math/cublas_lt.c remote/blas_status.c
$(REMOTE_DNN): FUNCTIONS = cudnn
$(REMOTE_DNN): remote/math/cudnn.c remote/math/cudnn_backend.c

$(LIB)/worker-session: FLAGS = -ldl
$(LIB)/worker-session: $(wildcard remote/*.c remote/session/*.c)

$(REMOTE): $(filter %.h,$(REMOTE_C_FILES)) $(HEADERS) Makefile remote/remote.mk
	@mkdir -p $(@D)
	$(COMPILE) -o $@ $(filter %.c,$^) $(FLAGS) -pthread

# numba opens the name with no version.
$(REMOTE_LINKS): %: | %.1
	ln -sf $(@F).1 $@
