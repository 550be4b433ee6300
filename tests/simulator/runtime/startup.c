/* The runtime: starting the driver, choosing a device, and each thread's last error. */
#include <dlfcn.h>
#include <pthread.h>

#include "../machine.h"
#include "runtime.h"

static __thread cudaError_t last_error;
static CUresult start_result;

cudaError_t finish(CUresult result) {
    if (result && result != CUDA_ERROR_NOT_READY) last_error = (cudaError_t)result;
    return (cudaError_t)result;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

/* This library's calls to the driver are bound to it from here on. */
static CUresult load_driver(void) {
    if (dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL)) return CUDA_SUCCESS;
    return (CUresult)cudaErrorInsufficientDriver;
}

static void start_once(void) { start_result = load_driver() ?: cuInit(0); }

CUresult start_driver(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_once);
    return start_result;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = 0;
    return load_driver() ? cudaSuccess : finish(cuDriverGetVersion(version));
}

cudaError_t cudaGetDeviceCount(int *count) {
    TRY(start_driver());
    return finish(cuDeviceGetCount(count));
}

cudaError_t cudaGetDevice(int *device) {
    CUcontext context;
    TRY(start_driver());
    TRY(cuCtxGetCurrent(&context));
    *device = 0;
    return context ? finish(cuCtxGetDevice(device)) : cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
    static CUcontext retained[MAX_DEVICES];
    CUdevice device;
    TRY(start_driver());
    TRY(cuDeviceGet(&device, ordinal));
    if (!retained[device]) TRY(cuDevicePrimaryCtxRetain(&retained[device], device));
    return finish(cuCtxSetCurrent(retained[device]));
}

cudaError_t bind_context(void) {
    CUcontext context;
    TRY(start_driver());
    TRY(cuCtxGetCurrent(&context));
    return context ? cudaSuccess : cudaSetDevice(0);
}

static CUresult not_supported(void) { return CUDA_ERROR_NOT_SUPPORTED; }

/* torch looks up many functions at once, and gives up if one is missing. */
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **function,
                                             unsigned int version, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
    TRY(load_driver());
    TRY(cuGetProcAddress(symbol, function, version, flags, NULL));
    if (!*function) *function = not_supported;
    if (status) *status = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}
