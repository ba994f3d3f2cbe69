# The simulated cuBLAS, cuBLASLt and cuDNN. They have a directory of their own, as the real ones are
# not part of the driver.

SIM_BLAS := $(addprefix $(LIB)/sim/toolkit/libcublas.so.,12 13)
SIM_BLAS_LT := $(addprefix $(LIB)/sim/toolkit/libcublasLt.so.,12 13)
SIM_DNN := $(LIB)/sim/toolkit/libcudnn.so.9
SIM_TOOLKIT := $(SIM_BLAS) $(SIM_BLAS_LT) $(SIM_DNN)

native: $(SIM_TOOLKIT)

$(SIM_BLAS): FUNCTIONS = cublas
$(SIM_BLAS): sim/toolkit/cublas.c sim/toolkit/products.c sim/elements.c
$(SIM_BLAS_LT): FUNCTIONS = cublas_lt
$(SIM_BLAS_LT): sim/toolkit/cublas_lt.c sim/toolkit/products.c sim/elements.c
$(SIM_DNN): FUNCTIONS = cudnn
$(SIM_DNN): $(wildcard sim/toolkit/cudnn*.c)

$(SIM_TOOLKIT): sim/toolkit/library.c sim/toolkit/unsupported.c $(LIB)/sim/libcuda.so.1 $(HEADERS) sim/toolkit/toolkit.mk
	@mkdir -p $(@D)
	$(COMPILE) $(SHARED) $(TOOLKIT) -Wl,-soname,$(@F) -o $@ $(filter %.c %.so.1,$^) -lm -pthread
