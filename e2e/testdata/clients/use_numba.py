import numpy
from numba import cuda

from common import check_share

context = cuda.current_context()
held = check_share(
    lambda: tuple(context.get_memory_info()),
    lambda size: cuda.device_array(size, numpy.uint8),
    lambda error: error.code == 2,
)


@cuda.jit
def leave_alone(values):
    values[cuda.grid(1)] += 0


values = numpy.arange(256, dtype=numpy.float32)
on_device = cuda.to_device(values)
leave_alone[2, 128](on_device)
cuda.synchronize()
assert (on_device.copy_to_host() == values).all()
