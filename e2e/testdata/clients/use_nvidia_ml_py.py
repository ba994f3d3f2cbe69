import os

import pycuda.autoinit
import pycuda.driver as cuda
import pynvml

from common import GiB, SHARE

pynvml.nvmlInit()
assert pynvml.nvmlDeviceGetCount() == 1
device = pynvml.nvmlDeviceGetHandleByIndex(0)
held = cuda.mem_alloc(GiB)
for version in None, pynvml.nvmlMemory_v2:
    memory = pynvml.nvmlDeviceGetMemoryInfo(device, version)
    assert memory.total == SHARE == memory.used + memory.free, str(memory)
    assert memory.free == cuda.mem_get_info()[0] and memory.used >= GiB, str(memory)
processes = pynvml.nvmlDeviceGetComputeRunningProcesses(device)
assert [process.pid for process in processes] == [os.getpid()], [str(p) for p in processes]
assert processes[0].usedGpuMemory >= GiB
pynvml.nvmlShutdown()
