// The calls of the remote libnvidia-ml.so.1, which are all queries. table.h explains the rows.

// The library and the system
CALL(nvmlInitWithFlags, INNER, DRIVER, WAITS, VALUE(unsigned))
CALL(nvmlShutdown, INNER, DRIVER, WAITS)
CALL(nvmlSystemGetDriverVersion, EXPORTED, DRIVER, CONSTANT, TEXT)
CALL(nvmlSystemGetNVMLVersion, EXPORTED, DRIVER, CONSTANT, TEXT)
CALL(nvmlSystemGetCudaDriverVersion, EXPORTED, DRIVER, CONSTANT, OUT(int))
CALL(nvmlSystemGetCudaDriverVersion_v2, EXPORTED, DRIVER, CONSTANT, OUT(int))

// Finding devices
CALL(nvmlDeviceGetCount, EXPORTED, DRIVER, CONSTANT, OUT(unsigned))
CALL(nvmlDeviceGetHandleByIndex, EXPORTED, DRIVER, CONSTANT, VALUE(unsigned), PART(DEVICE))
CALL(nvmlDeviceGetHandleByPciBusId, EXPORTED, DRIVER, CONSTANT, STRING, PART(DEVICE))
CALL(nvmlDeviceGetCount_v2, EXPORTED, DRIVER, CONSTANT, OUT(unsigned))
CALL(nvmlDeviceGetHandleByIndex_v2, EXPORTED, DRIVER, CONSTANT, VALUE(unsigned), PART(DEVICE))
CALL(nvmlDeviceGetHandleByPciBusId_v2, EXPORTED, DRIVER, CONSTANT, STRING, PART(DEVICE))
CALL(nvmlDeviceGetHandleByUUID, EXPORTED, DRIVER, CONSTANT, STRING, PART(DEVICE))
CALL(nvmlDeviceGetHandleBySerial, EXPORTED, DRIVER, CONSTANT, STRING, PART(DEVICE))

// A device's fixed properties
CALL(nvmlDeviceGetName, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), TEXT)
CALL(nvmlDeviceGetUUID, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), TEXT)
CALL(nvmlDeviceGetSerial, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), TEXT)
CALL(nvmlDeviceGetVbiosVersion, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), TEXT)
CALL(nvmlDeviceGetBoardPartNumber, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), TEXT)
CALL(nvmlDeviceGetInforomImageVersion, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), TEXT)
CALL(nvmlDeviceGetIndex, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetMinorNumber, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetBoardId, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetMultiGpuBoard, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetArchitecture, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetBrand, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetBusType, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetNumGpuCores, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetMemoryBusWidth, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetNumFans, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetMaxPcieLinkGeneration, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetMaxPcieLinkWidth, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetPowerManagementDefaultLimit, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE),
     OUT(unsigned))
CALL(nvmlDeviceGetCudaComputeCapability, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(int),
     OUT(int))
CALL(nvmlDeviceGetPciInfo_v3, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(nvmlPciInfo_t))
CALL(nvmlDeviceGetMaxClockInfo, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), VALUE(int),
     OUT(unsigned))
CALL(nvmlDeviceGetPowerManagementLimitConstraints, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE),
     OUT(unsigned), OUT(unsigned))

// Its state
CALL(nvmlDeviceGetMemoryInfo, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(nvmlMemory_t))
CALL(nvmlDeviceGetMemoryInfo_v2, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE),
     VERSIONED(nvmlMemory_v2_t))
CALL(nvmlDeviceGetBAR1MemoryInfo, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(uint64_t[3]))
CALL(nvmlDeviceGetUtilizationRates, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(nvmlUtilization_t))
CALL(nvmlDeviceGetEncoderUtilization, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned),
     OUT(unsigned))
CALL(nvmlDeviceGetDecoderUtilization, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned),
     OUT(unsigned))
CALL(nvmlDeviceGetJpgUtilization, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned),
     OUT(unsigned))
CALL(nvmlDeviceGetOfaUtilization, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned),
     OUT(unsigned))
CALL(nvmlDeviceGetFanSpeed, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetPowerUsage, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetPowerManagementLimit, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetEnforcedPowerLimit, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetCurrPcieLinkGeneration, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetCurrPcieLinkWidth, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetPcieReplayCounter, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetPerformanceState, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(int))
CALL(nvmlDeviceGetPowerState, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(int))
CALL(nvmlDeviceGetPowerManagementMode, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(int))
CALL(nvmlDeviceGetComputeMode, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(int))
CALL(nvmlDeviceGetPersistenceMode, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(int))
CALL(nvmlDeviceGetDisplayMode, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(int))
CALL(nvmlDeviceGetDisplayActive, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(int))
CALL(nvmlDeviceGetAccountingMode, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(int))
CALL(nvmlDeviceGetVirtualizationMode, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(int))
CALL(nvmlDeviceGetTemperature, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), VALUE(int), OUT(unsigned))
CALL(nvmlDeviceGetTemperatureThreshold, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), VALUE(int),
     OUT(unsigned))
CALL(nvmlDeviceGetClockInfo, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), VALUE(int), OUT(unsigned))
CALL(nvmlDeviceGetApplicationsClock, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), VALUE(int),
     OUT(unsigned))
CALL(nvmlDeviceGetPcieThroughput, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), VALUE(int),
     OUT(unsigned))
CALL(nvmlDeviceGetTemperatureV, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), VERSIONED(unsigned[3]))
CALL(nvmlDeviceGetFanSpeed_v2, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), VALUE(unsigned),
     OUT(unsigned))
CALL(nvmlDeviceGetClock, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), VALUE(int), VALUE(int),
     OUT(unsigned))
CALL(nvmlDeviceGetTotalEnergyConsumption, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(uint64_t))
CALL(nvmlDeviceGetCurrentClocksEventReasons, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(uint64_t))
CALL(nvmlDeviceGetCurrentClocksThrottleReasons, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE),
     OUT(uint64_t))
CALL(nvmlDeviceGetEncoderStats, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned),
     OUT(unsigned), OUT(unsigned))
CALL(nvmlDeviceGetEccMode, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(int), OUT(int))
CALL(nvmlDeviceGetTotalEccErrors, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), VALUE(int), VALUE(int),
     OUT(uint64_t))
CALL(nvmlDeviceGetRemappedRows, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned),
     OUT(unsigned), OUT(unsigned), OUT(unsigned))
CALL(nvmlDeviceGetNvLinkState, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), VALUE(unsigned), OUT(int))

// MIG
CALL(nvmlDeviceGetMigMode, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned), OUT(unsigned))
CALL(nvmlDeviceGetMaxMigDeviceCount, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetMigDeviceHandleByIndex, EXPORTED, DRIVER, WAITS, HANDLE(DEVICE), VALUE(unsigned),
     PART(DEVICE))
CALL(nvmlDeviceGetDeviceHandleFromMigDeviceHandle, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE),
     PART(DEVICE))
CALL(nvmlDeviceIsMigDeviceHandle, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetGpuInstanceId, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetComputeInstanceId, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE), OUT(unsigned))
CALL(nvmlDeviceGetAttributes_v2, EXPORTED, DRIVER, CONSTANT, HANDLE(DEVICE),
     OUT(nvmlDeviceAttributes_t))

// Processes and samples
CALL(nvmlDeviceGetComputeRunningProcesses, EXPORTED, DRIVER, EXPLAINS, HANDLE(DEVICE), COUNT,
     LIST(nvmlProcessInfo_v1_t))
CALL(nvmlDeviceGetComputeRunningProcesses_v2, EXPORTED, DRIVER, EXPLAINS, HANDLE(DEVICE), COUNT,
     LIST(nvmlProcessInfo_t))
CALL(nvmlDeviceGetComputeRunningProcesses_v3, EXPORTED, DRIVER, EXPLAINS, HANDLE(DEVICE), COUNT,
     LIST(nvmlProcessInfo_t))
CALL(nvmlDeviceGetGraphicsRunningProcesses, EXPORTED, DRIVER, EXPLAINS, HANDLE(DEVICE), COUNT,
     LIST(nvmlProcessInfo_v1_t))
CALL(nvmlDeviceGetGraphicsRunningProcesses_v2, EXPORTED, DRIVER, EXPLAINS, HANDLE(DEVICE), COUNT,
     LIST(nvmlProcessInfo_t))
CALL(nvmlDeviceGetGraphicsRunningProcesses_v3, EXPORTED, DRIVER, EXPLAINS, HANDLE(DEVICE), COUNT,
     LIST(nvmlProcessInfo_t))
CALL(nvmlDeviceGetMPSComputeRunningProcesses, EXPORTED, DRIVER, EXPLAINS, HANDLE(DEVICE), COUNT,
     LIST(nvmlProcessInfo_v1_t))
CALL(nvmlDeviceGetMPSComputeRunningProcesses_v2, EXPORTED, DRIVER, EXPLAINS, HANDLE(DEVICE), COUNT,
     LIST(nvmlProcessInfo_t))
CALL(nvmlDeviceGetMPSComputeRunningProcesses_v3, EXPORTED, DRIVER, EXPLAINS, HANDLE(DEVICE), COUNT,
     LIST(nvmlProcessInfo_t))
CALL(nvmlDeviceGetProcessUtilization, EXPORTED, DRIVER, EXPLAINS, HANDLE(DEVICE),
     LIST(nvmlProcessUtilizationSample_t), COUNT, VALUE(uint64_t))
CALL(nvmlDeviceGetSamples, EXPORTED, DRIVER, EXPLAINS, HANDLE(DEVICE), VALUE(int), VALUE(uint64_t),
     OUT(int), COUNT, LIST(nvmlSample_t))
