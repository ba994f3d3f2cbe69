// The further calls of the remote libcuda.so.1 that the runtime and the frameworks need; table.h
// explains the rows.

// Each of these does the work of several round trips.
CALL(device_attributes, INNER, OWN, CONSTANT, OUT(struct device_attributes), VALUE(CUdevice))
CALL(set_context, INNER, OWN, ONE_WAY | ANY_TIME | SWITCHES, HANDLE(CONTEXT))
CALL(create_events, INNER, OWN, ANY_TIME, VALUE(unsigned), COUNT, LIST(handle))

// Applies the numbers in the client's CUDA_VISIBLE_DEVICES, a byte each, and counts the devices.
CALL(select_devices, INNER, OWN, CONSTANT, BYTES, OUT(int))

// The worker's cache of code images
CALL(load_cached_library, INNER, OWN, ANY_TIME, MADE(LIBRARY), IN(struct digest))
CALL(load_and_cache_library, INNER, OWN, ANY_TIME, MADE(LIBRARY), SOURCE)

// Virtual memory management
CALL(cuMemAddressReserve, EXPORTED, DRIVER, ANY_TIME, OUT(CUdeviceptr), VALUE(size_t),
     VALUE(size_t), VALUE(CUdeviceptr), VALUE(uint64_t))
CALL(cuMemAddressFree, EXPORTED, DRIVER, WAITS, VALUE(CUdeviceptr), VALUE(size_t))
CALL(allocation_granularity, INNER, OWN, CONSTANT, OUT(size_t), VALUE(CUdevice), INT)
CALL(physical_create, INNER, OWN, ANY_TIME, MADE(PHYSICAL), VALUE(size_t), VALUE(CUdevice))
CALL(physical_release, INNER, OWN, ANY_TIME, ENDED(PHYSICAL))
CALL(physical_map, INNER, OWN, ANY_TIME, VALUE(CUdeviceptr), VALUE(size_t), VALUE(size_t),
     HANDLE(PHYSICAL))
CALL(cuMemUnmap, INNER, DRIVER, WAITS, VALUE(CUdeviceptr), VALUE(size_t))
CALL(set_access, INNER, OWN, WAITS, VALUE(CUdeviceptr), VALUE(size_t), BYTES)
CALL(set_pool_access, INNER, OWN, WAITS, HANDLE(POOL), BYTES)

// Host functions, by their tickets
CALL(hold_stream, INNER, OWN, ONE_WAY, ID(STREAM), VALUE(uint64_t))
CALL(await_hold, INNER, OWN, ANY_TIME | DELIVERS, VALUE(uint64_t))
CALL(release_hold, INNER, OWN, ONE_WAY | ANY_TIME, VALUE(uint64_t))

CALL(update_graph, INNER, OWN, EXPLAINS, ID(EXEC), ID(GRAPH), OUT(int))
CALL(encode_tensor_map, INNER, OWN, ANY_TIME, OUT(struct tensor_map), IN(struct tensor_tiling))

// Loads a math library of some major version on the worker. If that fails, the text says why.
CALL(open_math_library, INNER, OWN, CONSTANT | EXPLAINS, INT, INT, OUT(struct math_version), TEXT)
