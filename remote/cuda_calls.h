// The calls of the remote libcuda.so.1; table.h explains the rows. Names in lower case exist only
// in the protocol.

// Ordering and reuse of connections
CALL(after, INNER, OWN, ONE_WAY | ANY_TIME, VALUE(uint64_t), VALUE(uint64_t))
CALL(restart, INNER, OWN, ONE_WAY | ANY_TIME)

// The driver and its devices. The total of memory is not constant: a grant can be resized.
CALL(cuInit, INNER, DRIVER, CONSTANT, VALUE(unsigned))
CALL(cuDriverGetVersion, INNER, DRIVER, CONSTANT, OUT(int))
CALL(cuGetErrorName, INNER, DRIVER, CONSTANT, VALUE(int), NAME)
CALL(cuGetErrorString, INNER, DRIVER, CONSTANT, VALUE(int), NAME)
CALL(cuDeviceGet, EXPORTED, DRIVER, CONSTANT, OUT(CUdevice), VALUE(int))
CALL(cuDeviceGetCount, EXPORTED, DRIVER, CONSTANT, OUT(int))
CALL(cuDeviceGetName, EXPORTED, DRIVER, CONSTANT, TEXT, VALUE(CUdevice))
CALL(cuDeviceGetUuid, EXPORTED, DRIVER, CONSTANT, OUT(CUuuid), VALUE(CUdevice))
CALL(cuDeviceGetUuid_v2, EXPORTED, DRIVER, CONSTANT, OUT(CUuuid), VALUE(CUdevice))
CALL(cuDeviceGetAttribute, INNER, DRIVER, CONSTANT, OUT(int), VALUE(int), VALUE(CUdevice))
CALL(cuDeviceComputeCapability, EXPORTED, DRIVER, CONSTANT, OUT(int), OUT(int), VALUE(CUdevice))
CALL(cuDeviceGetPCIBusId, EXPORTED, DRIVER, CONSTANT, TEXT, VALUE(CUdevice))
CALL(cuDeviceGetByPCIBusId, EXPORTED, DRIVER, CONSTANT, OUT(CUdevice), STRING)
CALL(cuDeviceCanAccessPeer, EXPORTED, DRIVER, CONSTANT, OUT(int), VALUE(CUdevice), VALUE(CUdevice))
CALL(cuDeviceGetP2PAttribute, EXPORTED, DRIVER, CONSTANT, OUT(int), VALUE(int), VALUE(CUdevice),
     VALUE(CUdevice))
CALL(cuDeviceTotalMem_v2, EXPORTED, DRIVER, ANY_TIME, OUT(size_t), VALUE(CUdevice))

// Contexts
CALL(cuDevicePrimaryCtxRetain, INNER, OWN, ANY_TIME, OUT(handle), VALUE(CUdevice))
CALL(cuDevicePrimaryCtxRelease_v2, INNER, OWN, DELIVERS, VALUE(CUdevice))
CALL(cuDevicePrimaryCtxReset_v2, INNER, OWN, DELIVERS, VALUE(CUdevice))
CALL(cuDevicePrimaryCtxSetFlags_v2, INNER, DRIVER, ANY_TIME, VALUE(CUdevice), VALUE(unsigned))
CALL(cuDevicePrimaryCtxGetState, INNER, DRIVER, ANY_TIME, VALUE(CUdevice), OUT(unsigned), OUT(int))
CALL(cuCtxCreate_v2, EXPORTED, DRIVER, ANY_TIME | SWITCHES, MADE(CONTEXT), VALUE(unsigned),
     VALUE(CUdevice))
CALL(cuCtxDestroy_v2, INNER, OWN, DELIVERS, ID(CONTEXT))
CALL(cuCtxDetach, INNER, OWN, DELIVERS, ID(CONTEXT))
CALL(cuCtxSetCurrent, INNER, DRIVER, ANY_TIME | SWITCHES, HANDLE(CONTEXT))
CALL(cuCtxPushCurrent_v2, EXPORTED, DRIVER, ANY_TIME | SWITCHES, HANDLE(CONTEXT))
CALL(cuCtxPopCurrent_v2, INNER, DRIVER, ANY_TIME | SWITCHES, KNOWN(CONTEXT))
CALL(cuCtxGetCurrent, INNER, DRIVER, ANY_TIME, KNOWN(CONTEXT))
CALL(cuCtxGetDevice, INNER, DRIVER, ANY_TIME, OUT(CUdevice))
CALL(cuCtxGetDevice_v2, INNER, DRIVER, CONSTANT, OUT(CUdevice), HANDLE(CONTEXT))
CALL(cuCtxGetFlags, EXPORTED, DRIVER, ANY_TIME, OUT(unsigned))
CALL(cuCtxSetFlags, INNER, DRIVER, WAITS, VALUE(unsigned))
CALL(cuCtxGetId, EXPORTED, DRIVER, ANY_TIME, HANDLE(CONTEXT), OUT(uint64_t))
CALL(cuCtxGetApiVersion, EXPORTED, DRIVER, ANY_TIME, HANDLE(CONTEXT), OUT(unsigned))
CALL(cuCtxGetLimit, EXPORTED, DRIVER, ANY_TIME, OUT(size_t), VALUE(int))
CALL(cuCtxSetLimit, EXPORTED, DRIVER, WAITS, VALUE(int), VALUE(size_t))
CALL(cuCtxGetCacheConfig, EXPORTED, DRIVER, ANY_TIME, OUT(int))
CALL(cuCtxSetCacheConfig, EXPORTED, DRIVER, WAITS, VALUE(int))
CALL(cuCtxGetSharedMemConfig, EXPORTED, DRIVER, ANY_TIME, OUT(int))
CALL(cuCtxSetSharedMemConfig, EXPORTED, DRIVER, WAITS, VALUE(int))
CALL(cuCtxGetStreamPriorityRange, EXPORTED, DRIVER, ANY_TIME, MAYBE(int), MAYBE(int))
CALL(cuCtxEnablePeerAccess, EXPORTED, DRIVER, WAITS, HANDLE(CONTEXT), VALUE(unsigned))
CALL(cuCtxDisablePeerAccess, EXPORTED, DRIVER, WAITS, HANDLE(CONTEXT))
CALL(cuCtxSynchronize, EXPORTED, DRIVER, SYNCS)
CALL(cuCtxSynchronize_v2, EXPORTED, DRIVER, SYNCS, HANDLE(CONTEXT))

// Modules, libraries and the linker
CALL(load_module, INNER, OWN, ANY_TIME | EXPLAINS, MADE(MODULE), SOURCE, IN(struct jit_options),
     OUT(struct jit_report))
CALL(load_library, INNER, OWN, ANY_TIME | EXPLAINS, MADE(LIBRARY), SOURCE, IN(struct jit_options),
     OUT(struct jit_report))
CALL(cuModuleUnload, EXPORTED, DRIVER, WAITS, ENDED(MODULE))
CALL(cuModuleGetLoadingMode, EXPORTED, DRIVER, CONSTANT, OUT(int))
CALL(cuModuleGetFunction, EXPORTED, DRIVER, ANY_TIME, PART(FUNCTION), HANDLE(MODULE), STRING)
CALL(cuModuleGetFunctionCount, EXPORTED, DRIVER, ANY_TIME, OUT(unsigned), HANDLE(MODULE))
CALL(cuModuleGetGlobal_v2, EXPORTED, DRIVER, ANY_TIME, MAYBE(CUdeviceptr), MAYBE(size_t),
     HANDLE(MODULE), STRING)
CALL(cuLibraryUnload, EXPORTED, DRIVER, WAITS, ENDED(LIBRARY))
CALL(cuLibraryGetKernel, EXPORTED, DRIVER, ANY_TIME, PART(KERNEL), HANDLE(LIBRARY), STRING)
CALL(cuLibraryGetKernelCount, EXPORTED, DRIVER, ANY_TIME, OUT(unsigned), HANDLE(LIBRARY))
CALL(cuLibraryGetModule, EXPORTED, DRIVER, ANY_TIME, PART(MODULE), HANDLE(LIBRARY))
CALL(cuLibraryGetGlobal, EXPORTED, DRIVER, ANY_TIME, MAYBE(CUdeviceptr), MAYBE(size_t),
     HANDLE(LIBRARY), STRING)
CALL(link_create, INNER, OWN, ANY_TIME, OUT(handle), IN(struct jit_options))
CALL(link_add, INNER, OWN, ANY_TIME | EXPLAINS, ID(LINK), VALUE(int), SOURCE, STRING,
     IN(struct jit_options), OUT(struct jit_report), OUT(struct jit_report))
CALL(link_complete, INNER, OWN, ANY_TIME | EXPLAINS, ID(LINK), OUT(uint64_t),
     OUT(struct jit_report))
CALL(link_image, INNER, OWN, ANY_TIME, ID(LINK), SINK)
CALL(cuLinkDestroy, INNER, DRIVER, ANY_TIME, ENDED(LINK))

// Functions and launches
CALL(cuKernelGetFunction, EXPORTED, DRIVER, ANY_TIME, PART(FUNCTION), HANDLE(KERNEL))
CALL(cuKernelGetLibrary, EXPORTED, DRIVER, ANY_TIME, KNOWN(LIBRARY), HANDLE(KERNEL))
CALL(cuKernelGetName, EXPORTED, DRIVER, CONSTANT, NAME, HANDLE(KERNEL))
CALL(cuKernelGetAttribute, EXPORTED, DRIVER, ANY_TIME, OUT(int), VALUE(int), HANDLE(KERNEL),
     VALUE(CUdevice))
CALL(cuKernelSetAttribute, EXPORTED, DRIVER, WAITS, VALUE(int), VALUE(int), HANDLE(KERNEL),
     VALUE(CUdevice))
CALL(cuKernelSetCacheConfig, EXPORTED, DRIVER, WAITS, HANDLE(KERNEL), VALUE(int), VALUE(CUdevice))
CALL(cuKernelGetParamInfo, EXPORTED, DRIVER, CONSTANT, HANDLE(KERNEL), VALUE(size_t), OUT(size_t),
     MAYBE(size_t))
CALL(cuFuncGetModule, EXPORTED, DRIVER, ANY_TIME, KNOWN(MODULE), HANDLE(FUNCTION))
CALL(cuFuncGetName, EXPORTED, DRIVER, CONSTANT, NAME, HANDLE(FUNCTION))
CALL(cuFuncGetAttribute, EXPORTED, DRIVER, ANY_TIME, OUT(int), VALUE(int), HANDLE(FUNCTION))
CALL(cuFuncSetAttribute, EXPORTED, DRIVER, WAITS, HANDLE(FUNCTION), VALUE(int), VALUE(int))
CALL(cuFuncSetCacheConfig, EXPORTED, DRIVER, WAITS, HANDLE(FUNCTION), VALUE(int))
CALL(cuFuncSetSharedMemConfig, EXPORTED, DRIVER, WAITS, HANDLE(FUNCTION), VALUE(int))
CALL(cuFuncSetBlockShape, EXPORTED, DRIVER, ONE_WAY | ANY_TIME, HANDLE(FUNCTION), VALUE(int),
     VALUE(int), VALUE(int))
CALL(cuFuncGetParamInfo, EXPORTED, DRIVER, CONSTANT, HANDLE(FUNCTION), VALUE(size_t), OUT(size_t),
     MAYBE(size_t))
CALL(cuFuncIsLoaded, EXPORTED, DRIVER, ANY_TIME, OUT(int), HANDLE(FUNCTION))
CALL(cuFuncLoad, EXPORTED, DRIVER, ANY_TIME, HANDLE(FUNCTION))
CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, EXPORTED, DRIVER, ANY_TIME, OUT(int),
     HANDLE(CODE), VALUE(int), VALUE(size_t))
CALL(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, EXPORTED, DRIVER, ANY_TIME, OUT(int),
     HANDLE(CODE), VALUE(int), VALUE(size_t), VALUE(unsigned))
CALL(cuOccupancyAvailableDynamicSMemPerBlock, EXPORTED, DRIVER, ANY_TIME, OUT(size_t), HANDLE(CODE),
     VALUE(int), VALUE(int))
CALL(best_block, INNER, OWN, ANY_TIME, OUT(int), OUT(int), HANDLE(CODE), VALUE(size_t), VALUE(int),
     VALUE(unsigned))
CALL(layout, INNER, OWN, ANY_TIME, ID(CODE), COUNT, LIST(struct parameter))
CALL(launch, INNER, OWN, ONE_WAY, ID(CODE), HANDLE(STREAM), IN(struct launch), BYTES, BYTES)

// Device memory
CALL(cuMemGetInfo_v2, EXPORTED, DRIVER, ANY_TIME, MAYBE(size_t), MAYBE(size_t))
CALL(cuMemAlloc_v2, EXPORTED, DRIVER, ANY_TIME, OUT(CUdeviceptr), VALUE(size_t))
CALL(cuMemAllocPitch_v2, EXPORTED, DRIVER, ANY_TIME, OUT(CUdeviceptr), OUT(size_t), VALUE(size_t),
     VALUE(size_t), VALUE(unsigned))
CALL(cuMemFree_v2, INNER, DRIVER, DELIVERS, VALUE(CUdeviceptr))
CALL(cuMemGetAddressRange_v2, EXPORTED, DRIVER, ANY_TIME, MAYBE(CUdeviceptr), MAYBE(size_t),
     VALUE(CUdeviceptr))
CALL(describe_pointer, INNER, OWN, ANY_TIME, OUT(uint64_t), VALUE(int), VALUE(CUdeviceptr))
CALL(cuMemAllocAsync, TWINNED, OWN, WAITS, OUT(CUdeviceptr), VALUE(size_t), HANDLE(STREAM))
CALL(cuMemAllocFromPoolAsync, TWINNED, OWN, WAITS, OUT(CUdeviceptr), VALUE(size_t), HANDLE(POOL),
     HANDLE(STREAM))
CALL(cuMemFreeAsync, INNER, DRIVER, ONE_WAY, VALUE(CUdeviceptr), HANDLE(STREAM))
CALL(cuDeviceGetDefaultMemPool, EXPORTED, DRIVER, CONSTANT, PART(POOL), VALUE(CUdevice))
CALL(cuDeviceGetMemPool, EXPORTED, DRIVER, ANY_TIME, PART(POOL), VALUE(CUdevice))
CALL(cuDeviceSetMemPool, EXPORTED, DRIVER, ANY_TIME, VALUE(CUdevice), HANDLE(POOL))
CALL(pool_create, INNER, OWN, ANY_TIME, MADE(POOL), VALUE(CUdevice), VALUE(size_t))
CALL(cuMemPoolDestroy, EXPORTED, DRIVER, WAITS, ENDED(POOL))
CALL(cuMemPoolTrimTo, EXPORTED, DRIVER, WAITS, HANDLE(POOL), VALUE(size_t))
CALL(cuMemPoolGetAttribute, INNER, DRIVER, WAITS, HANDLE(POOL), VALUE(int), OUT(uint64_t))
CALL(cuMemPoolSetAttribute, INNER, DRIVER, WAITS, HANDLE(POOL), VALUE(int), IN(uint64_t))

// Every form of copy and memset is reduced to these.
CALL(upload, INNER, OWN, ONE_WAY, HANDLE(STREAM), IN(struct region), SOURCE, WAIT)
CALL(download, INNER, OWN, SYNCS, HANDLE(STREAM), IN(struct region), SINK)
CALL(copy, INNER, OWN, ONE_WAY, HANDLE(STREAM), IN(struct region), IN(struct place), WAIT)
CALL(fill, INNER, OWN, ONE_WAY, HANDLE(STREAM), IN(struct region), VALUE(unsigned), VALUE(unsigned),
     WAIT)

// Pinned memory
CALL(pin, INNER, OWN, ANY_TIME, OUT(handle), VALUE(size_t))
CALL(unpin, INNER, OWN, DELIVERS, ID(PINNED))
CALL(stage, INNER, OWN, ONE_WAY, HANDLE(STREAM), IN(struct region), SOURCE)
CALL(expect, INNER, OWN, ONE_WAY, HANDLE(STREAM), IN(struct region))
CALL(settle, INNER, OWN, DELIVERS, ID(PINNED))

// Streams and events
CALL(cuStreamCreate, EXPORTED, DRIVER, ANY_TIME, MADE(STREAM), VALUE(unsigned))
CALL(cuStreamCreateWithPriority, EXPORTED, DRIVER, ANY_TIME, MADE(STREAM), VALUE(unsigned),
     VALUE(int))
CALL(cuStreamDestroy_v2, EXPORTED, DRIVER, WAITS, ENDED(STREAM))
CALL(cuStreamGetCtx, TWINNED, DRIVER, ANY_TIME, HANDLE(STREAM), KNOWN(CONTEXT))
CALL(cuStreamGetDevice, TWINNED, DRIVER, ANY_TIME, HANDLE(STREAM), OUT(CUdevice))
CALL(cuStreamGetFlags, TWINNED, DRIVER, ANY_TIME, HANDLE(STREAM), OUT(unsigned))
CALL(cuStreamGetPriority, TWINNED, DRIVER, ANY_TIME, HANDLE(STREAM), OUT(int))
CALL(cuStreamGetId, TWINNED, DRIVER, ANY_TIME, HANDLE(STREAM), OUT(uint64_t))
CALL(cuStreamQuery, TWINNED, DRIVER, SYNCS, HANDLE(STREAM))
CALL(cuStreamSynchronize, TWINNED, DRIVER, SYNCS, HANDLE(STREAM))
CALL(cuStreamWaitEvent, TWINNED, DRIVER, ONE_WAY, HANDLE(STREAM), HANDLE(EVENT), VALUE(unsigned))
CALL(cuEventCreate, INNER, DRIVER, ANY_TIME, MADE(EVENT), VALUE(unsigned))
CALL(cuEventDestroy_v2, EXPORTED, DRIVER, ONE_WAY, ENDED(EVENT))
CALL(cuEventRecord, TWINNED, DRIVER, ONE_WAY, HANDLE(EVENT), HANDLE(STREAM))
CALL(cuEventRecordWithFlags, TWINNED, DRIVER, ONE_WAY, HANDLE(EVENT), HANDLE(STREAM),
     VALUE(unsigned))
CALL(cuEventQuery, EXPORTED, DRIVER, SYNCS, HANDLE(EVENT))
CALL(cuEventSynchronize, EXPORTED, DRIVER, SYNCS, HANDLE(EVENT))
CALL(cuEventElapsedTime, EXPORTED, DRIVER, DELIVERS, OUT(float), HANDLE(EVENT), HANDLE(EVENT))
CALL(cuEventElapsedTime_v2, EXPORTED, DRIVER, DELIVERS, OUT(float), HANDLE(EVENT), HANDLE(EVENT))

// Graphs, by capture
CALL(cuThreadExchangeStreamCaptureMode, EXPORTED, DRIVER, ANY_TIME, INOUT(int))
CALL(cuStreamBeginCapture_v2, INNER, OWN, WAITS, HANDLE(STREAM), VALUE(int))
CALL(cuStreamEndCapture, INNER, OWN, REPORTS | EXPLAINS, HANDLE(STREAM), OUT(handle))
CALL(cuStreamIsCapturing, INNER, DRIVER, WAITS, HANDLE(STREAM), OUT(int))
CALL(capture_info, INNER, OWN, WAITS, HANDLE(STREAM), OUT(int), MAYBE(uint64_t))
CALL(cuGraphClone, EXPORTED, OWN, ANY_TIME, OUT(handle), ID(GRAPH))
CALL(cuGraphDestroy, EXPORTED, DRIVER, ANY_TIME, ENDED(GRAPH))
CALL(graph_nodes, INNER, OWN, ANY_TIME, ID(GRAPH), COUNT, LIST(handle))
CALL(cuGraphNodeGetType, EXPORTED, DRIVER, ANY_TIME, HANDLE(NODE), OUT(int))
CALL(cuGraphInstantiateWithFlags, EXPORTED, OWN, ANY_TIME, OUT(handle), ID(GRAPH), VALUE(uint64_t))
CALL(graph_transfers, INNER, OWN, ANY_TIME, ID(EXEC), COUNT, LIST(struct transfer))
CALL(cuGraphUpload, TWINNED, DRIVER, ONE_WAY, HANDLE(EXEC), HANDLE(STREAM))
CALL(cuGraphLaunch, INNER, OWN, ONE_WAY, ID(EXEC), HANDLE(STREAM))
CALL(cuGraphExecGetFlags, EXPORTED, DRIVER, ANY_TIME, HANDLE(EXEC), OUT(uint64_t))
CALL(cuGraphExecDestroy, EXPORTED, DRIVER, WAITS, ENDED(EXEC))
CALL(cuDeviceGetGraphMemAttribute, EXPORTED, DRIVER, WAITS, VALUE(CUdevice), VALUE(int),
     OUT(uint64_t))
CALL(cuDeviceGraphMemTrim, EXPORTED, DRIVER, WAITS, VALUE(CUdevice))
