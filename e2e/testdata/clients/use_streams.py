"""Pinned memory, streams, events and pitched copies, as numba and pycuda make them."""
import numpy
import pycuda.driver as pycuda
from numba import cuda

random = numpy.random.default_rng(1)

sent, back = cuda.pinned_array(1 << 20, numpy.float64), numpy.zeros(1 << 20)
sent[:] = random.random(sent.size)
stream, done = cuda.stream(), cuda.event()
with cuda.pinned(back):
    on_device = cuda.to_device(sent, stream=stream)
    other = cuda.device_array_like(on_device, stream=stream)
    other.copy_to_device(on_device, stream=stream)
    other.copy_to_host(back, stream=stream)
    done.record(stream)
    done.synchronize()
    assert (back == sent).all()
cuda.close()

pycuda.init()
context = pycuda.Device(0).make_context()
shape = depth, height, width = 3, 50, 700
sent, back = random.integers(0, 256, shape, numpy.uint8), pycuda.pagelocked_zeros(shape, numpy.uint8)
memory, pitch = pycuda.mem_alloc_pitch(width, height * depth, 4)
up = pycuda.Memcpy3D()
up.set_src_host(sent)
up.set_dst_device(memory)
up.src_pitch, up.dst_pitch, up.src_height, up.dst_height = width, pitch, height, height
up.width_in_bytes, up.height, up.depth = width, height, depth
up()
down, stream = pycuda.Memcpy2D(), pycuda.Stream()
down.set_src_device(memory)
down.set_dst_host(back)
down.src_pitch, down.dst_pitch, down.width_in_bytes, down.height = pitch, width, width, height * depth
down(stream)
stream.synchronize()
assert (back == sent).all()
del back, down, memory, stream
context.pop()
context.detach()
