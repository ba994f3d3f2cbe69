import ctypes
import os

from cuda.bindings import driver as cu

from common import GiB, SHARE, SPIN, check_share


class Failure(Exception):
    pass


def call(function, *arguments):
    result, *answers = function(*arguments)
    if result != cu.CUresult.CUDA_SUCCESS:
        raise Failure(result)
    return answers[0] if len(answers) == 1 else tuple(answers)


def is_refusal(error):
    return error.args == (cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY,)


def memory_info():
    return call(cu.cuMemGetInfo)


call(cu.cuInit, 0)
assert call(cu.cuDeviceGetCount) == 1
device = call(cu.cuDeviceGet, 0)
assert call(cu.cuDeviceTotalMem, device) == SHARE
call(cu.cuCtxSetCurrent, call(cu.cuDevicePrimaryCtxRetain, device))

pointer = check_share(memory_info, lambda size: call(cu.cuMemAlloc, size), is_refusal)
back = bytearray(5)
call(cu.cuMemcpyHtoD, pointer, b"hello", 5)
call(cu.cuMemcpyDtoH, back, pointer, 5)
assert back == b"hello"
call(cu.cuMemFree, pointer)

pointer = check_share(memory_info, lambda size: call(cu.cuMemAllocAsync, size, 0), is_refusal)
call(cu.cuMemFreeAsync, pointer, 0)
call(cu.cuStreamSynchronize, 0)
call(cu.cuMemFree, call(cu.cuMemAlloc, 3 * GiB))

spin = call(cu.cuModuleGetFunction, call(cu.cuModuleLoadData, SPIN), b"spin")
call(cu.cuLaunchKernel, spin, 1, 1, 1, 1, 1, 1, 0, 0, ((1000,), (ctypes.c_uint64,)), 0)
call(cu.cuCtxSynchronize)

# Only a thread's own default stream can be captured, so this shows which twins were reached.
(result,) = cu.cuStreamBeginCapture(0, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
per_thread = os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM") == "1"
assert (result == cu.CUresult.CUDA_SUCCESS) == per_thread, result
if per_thread:
    call(cu.cuMemFreeAsync, call(cu.cuMemAllocAsync, GiB, 0), 0)
    call(cu.cuGraphLaunch, call(cu.cuGraphInstantiate, call(cu.cuStreamEndCapture, 0), 0), 0)
    call(cu.cuStreamSynchronize, 0)
