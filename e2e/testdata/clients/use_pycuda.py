import numpy
import pycuda.autoinit
import pycuda.driver as cuda

from common import SHARE, SPIN, check_share

assert pycuda.autoinit.device.total_memory() == SHARE
held = check_share(cuda.mem_get_info, cuda.mem_alloc, lambda error: isinstance(error, cuda.MemoryError))

values, back = numpy.arange(256), numpy.zeros(256, int)
cuda.memcpy_htod(held, values)
cuda.module_from_buffer(SPIN).get_function("spin")(numpy.uint64(1000), block=(1, 1, 1))
cuda.memcpy_dtoh(back, held)
assert (back == values).all()
