/* A CUDA driver with one GPU that does no work. The call that $FAILING_CALL names gives $FAILING_CODE. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int outcome(const char *call) {
    return strcmp(call, getenv("FAILING_CALL")) ? 0 : atoi(getenv("FAILING_CODE"));
}

#define CALL(name, parameters, body) int name parameters { body; return outcome(#name); }
#define IDLE(name) CALL(name, (void), )
#define HANDLE(name) CALL(name, (void **handle), *handle = (void *)16)

static int code_text(int code, const char **text) {
    static char digits[32];
    snprintf(digits, sizeof digits, "FAULT_%d", code);
    *text = digits;
    return 0;
}

int cuGetErrorName(int code, const char **text) { return code_text(code, text); }
int cuGetErrorString(int code, const char **text) { return code_text(code, text); }

/* 75 and 76 ask for the compute capability. */
CALL(cuDeviceGetAttribute, (int *value, int which), *value = which == 75 ? 7 : which == 76 ? 5 : 40)
CALL(cuDriverGetVersion, (int *version), *version = 12000)
CALL(cuDeviceGetCount, (int *count), *count = 1)
CALL(cuDeviceGet, (int *device), *device = 0)
CALL(cuDeviceGetName, (char *name), strcpy(name, "Faulty"))
CALL(cuDeviceGetUuid, (char *uuid), memset(uuid, 1, 16))
CALL(cuDeviceGetUuid_v2, (char *uuid), memset(uuid, getenv("IS_MIG") ? 0xab : 1, 16))
CALL(cuDeviceTotalMem_v2, (size_t *bytes), *bytes = 16ul << 30)
CALL(cuMemGetInfo_v2, (size_t *available, size_t *total), *available = *total = 16ul << 30)
CALL(cuMemHostAlloc, (void **memory, size_t bytes), *memory = malloc(bytes))
CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *blocks), *blocks = 1)
HANDLE(cuDevicePrimaryCtxRetain) HANDLE(cuCtxGetCurrent) HANDLE(cuStreamCreate) HANDLE(cuEventCreate)
HANDLE(cuModuleLoadData) HANDLE(cuModuleGetFunction) HANDLE(cuMemAlloc_v2)
IDLE(cuInit) IDLE(cuCtxSetCurrent) IDLE(cuCtxSynchronize) IDLE(cuDevicePrimaryCtxRelease_v2)
IDLE(cuStreamSynchronize) IDLE(cuStreamWaitEvent) IDLE(cuStreamDestroy_v2)
IDLE(cuEventRecord) IDLE(cuEventSynchronize) IDLE(cuEventDestroy_v2)
IDLE(cuFuncSetAttribute) IDLE(cuLaunchKernel) IDLE(cuModuleUnload)
IDLE(cuMemsetD8Async) IDLE(cuMemsetD32Async) IDLE(cuMemFree_v2) IDLE(cuMemFreeHost)
IDLE(cuMemcpyHtoDAsync_v2) IDLE(cuMemcpyDtoHAsync_v2) IDLE(cuMemcpyDtoDAsync_v2)
