/* A CUDA driver with one GPU that does no work. The call that $FAILING_CALL names gives $FAILING_CODE, after waiting
 * for as long as the file $BUSY_FILE exists. With $IS_INTEGRATED, the page cache has taken nearly all of its memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int return_code(const char *call) {
    if (strcmp(call, getenv("FAILING_CALL"))) return 0;
    while (getenv("BUSY_FILE") && !access(getenv("BUSY_FILE"), F_OK)) usleep(10000);
    return atoi(getenv("FAILING_CODE"));
}

#define CALL(name, parameters, body) int name parameters { body; return return_code(#name); }
#define NO_OP(name) CALL(name, (void), )
#define HANDLE(name) CALL(name, (void **handle), *handle = (void *)16)

static int code_text(int code, const char **text) {
    static char digits[32];
    snprintf(digits, sizeof digits, "FAULT_%d", code);
    *text = digits;
    return 0;
}

int cuGetErrorName(int code, const char **text) { return code_text(code, text); }
int cuGetErrorString(int code, const char **text) { return code_text(code, text); }

static int attribute(int attribute_id) {
    switch (attribute_id) {
    case 18: return getenv("IS_INTEGRATED") != NULL; /* Whether the GPU is integrated. */
    case 20: return getenv("IS_EXCLUSIVE") ? 3 : 0; /* The compute mode. */
    case 75: return 7;                              /* The compute capability. */
    case 76: return 5;
    default: return 40;
    }
}

CALL(cuDeviceGetAttribute, (int *value, int attribute_id), *value = attribute(attribute_id))
CALL(cuDriverGetVersion, (int *version), *version = 12000)
CALL(cuDeviceGetCount, (int *count), *count = 1)
CALL(cuDeviceGet, (int *device), *device = 0)
CALL(cuDeviceGetName, (char *name), strcpy(name, "Faulty"))
CALL(cuDeviceGetUuid, (char *uuid), memset(uuid, 1, 16))
CALL(cuDeviceGetUuid_v2, (char *uuid), memset(uuid, getenv("IS_MIG") ? 0xab : 1, 16))
CALL(cuDeviceTotalMem_v2, (size_t *bytes), *bytes = 16ul << 30)
CALL(cuMemGetInfo_v2, (size_t *available, size_t *total),
     *total = 16ul << 30; *available = getenv("IS_INTEGRATED") ? 4096 : *total)
CALL(cuMemHostAlloc, (void **memory, size_t bytes), *memory = malloc(bytes))
CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *blocks), *blocks = 1)
HANDLE(cuDevicePrimaryCtxRetain) HANDLE(cuCtxGetCurrent) HANDLE(cuStreamCreate) HANDLE(cuEventCreate)
HANDLE(cuModuleLoadData) HANDLE(cuModuleGetFunction) HANDLE(cuMemAlloc_v2)
NO_OP(cuInit) NO_OP(cuCtxSetCurrent) NO_OP(cuCtxSynchronize) NO_OP(cuDevicePrimaryCtxRelease_v2)
NO_OP(cuStreamSynchronize) NO_OP(cuStreamWaitEvent) NO_OP(cuStreamDestroy_v2)
NO_OP(cuEventRecord) NO_OP(cuEventSynchronize) NO_OP(cuEventDestroy_v2)
NO_OP(cuFuncSetAttribute) NO_OP(cuLaunchKernel) NO_OP(cuModuleUnload)
NO_OP(cuMemsetD8Async) NO_OP(cuMemsetD32Async) NO_OP(cuMemFree_v2) NO_OP(cuMemFreeHost)
NO_OP(cuMemcpyHtoDAsync_v2) NO_OP(cuMemcpyDtoHAsync_v2) NO_OP(cuMemcpyDtoDAsync_v2)
