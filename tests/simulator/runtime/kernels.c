/* The runtime: the calls that nvcc writes to register and launch a kernel. The driver gets one
   that does nothing in its place, or one that traps where torch's _assert_async would. */
#include <string.h>

#include "runtime.h"

#define ASSERT_KERNEL "_assert_async_cuda_kernel"

/* One for each type of tensor. */
typedef struct Assertion {
    const void *kernel;
    size_t bytes;
    struct Assertion *next;
} Assertion;

static Assertion *assertions;
static __thread cudaStream_t configured_stream;

void **__cudaRegisterFatBinary(void *image) {
    static void *handle;
    return &handle;
}

void __cudaRegisterFatBinaryEnd(void **handle) {}

void __cudaUnregisterFatBinary(void **handle) {}

void __cudaRegisterVar(void **handle, char *host, char *address, const char *name, int external,
                       size_t bytes, int constant, int global) {}

/* The size of the type that a mangled template argument names, or 0 if it is not built in. */
static size_t size_of(const char *mangled) {
    if (mangled[0] != 'I') return 0;
    switch (mangled[1]) {
    case 'a': case 'b': case 'h': return sizeof(char);
    case 's': return sizeof(short);
    case 'i': case 'f': return sizeof(int);
    case 'l': case 'd': return sizeof(long);
    default: return 0;
    }
}

void __cudaRegisterFunction(void **handle, const char *kernel, char *address, const char *name,
                            int limit, uint3 *thread, uint3 *block, dim3 *block_size,
                            dim3 *grid_size, int *warp_size) {
    const char *match = strstr(name, ASSERT_KERNEL);
    if (!match) return;
    Assertion *found = malloc(sizeof *found);
    *found = (Assertion){kernel, size_of(match + strlen(ASSERT_KERNEL)), assertions};
    assertions = found;
}

cudaError_t __cudaGetKernel(cudaKernel_t *handle, const void *kernel) {
    *handle = (cudaKernel_t)kernel;
    return cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    configured_stream = stream;
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void *stream) {
    *grid = *block = (dim3){1, 1, 1};
    *shared = 0;
    *(cudaStream_t *)stream = configured_stream;
    return cudaSuccess;
}

static CUresult launch_named(const char *name, CUstream stream) {
    static CUmodule module;
    CUfunction function;
    CUresult result = CUDA_SUCCESS;
    if (!module) result = cuModuleLoadData(&module, ".entry nothing() .entry trap_assert()");
    if (!result) result = cuModuleGetFunction(&function, module, name);
    return result ?: cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
}

static CUresult launch(const void *kernel, void **arguments, CUstream stream) {
    static const long zero;
    for (Assertion *each = assertions; each; each = each->next) {
        if (each->kernel != kernel) continue;
        if (!each->bytes) return CUDA_ERROR_NOT_SUPPORTED;
        if (!memcmp(*(void **)arguments[0], &zero, each->bytes))
            return launch_named("trap_assert", stream);
    }
    return launch_named("nothing", stream);
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream) {
    return IN_CONTEXT(launch(kernel, arguments, stream));
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared, cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}
