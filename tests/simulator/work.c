/* libcuda: memory, modules and the few kernels that the simulator knows by name. */
#include <string.h>
#include <sys/mman.h>

#include "driver.h"

typedef struct Allocation {
    CUdeviceptr start;
    size_t bytes;
    CUcontext context;
    struct Allocation *next;
} Allocation;

static Allocation *allocations;

bool allocated(CUdeviceptr start, size_t bytes) {
    for (Allocation *each = allocations; each; each = each->next)
        if (start >= each->start && start + bytes <= each->start + each->bytes) return true;
    return false;
}

static void release(Allocation **link) {
    Allocation *gone = *link;
    *link = gone->next;
    munmap((void *)gone->start, gone->bytes);
    hold(gone->context->device, gone->context->bytes -= gone->bytes);
    free(gone);
}

void free_allocations(CUcontext context) {
    for (Allocation **link = &allocations; *link;) {
        if ((*link)->context == context) release(link);
        else link = &(*link)->next;
    }
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t bytes) {
    NEED_CONTEXT();
    TRY(unsafe_call());
    if (!bytes) return CUDA_ERROR_INVALID_VALUE;
    CUcontext context = current();
    void *memory = MAP_FAILED;
    int lock = lock_ledger(), untouched = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (bytes <= free_bytes(context->device))
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, untouched, -1, 0);
    if (memory != MAP_FAILED) hold(context->device, context->bytes += bytes);
    unlock_ledger(lock);
    if (memory == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;

    Allocation *made = malloc(sizeof *made);
    *made = (Allocation){(CUdeviceptr)memory, bytes, context, allocations};
    allocations = made;
    *pointer = made->start;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr pointer) {
    NEED_CONTEXT();
    TRY(unsafe_call());
    TRY(wait_for_device());
    for (Allocation **link = &allocations; *link; link = &(*link)->next) {
        if ((*link)->start != pointer) continue;
        release(link);
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    NEED_CONTEXT();
    *available = free_bytes(current()->device);
    *total = total_bytes(current()->device);
    return CUDA_SUCCESS;
}

/* A module is a copy of its PTX, and a function points at its name in there. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    NEED_CONTEXT();
    if (!strstr(image, ".entry")) return CUDA_ERROR_INVALID_IMAGE;
    *module = (CUmodule)strdup(image);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int count,
                            CUjit_option *options, void **values) {
    return cuModuleLoadData(module, image);
}

static bool named(const char *entry, const char *name) {
    return strcspn(entry, "( \t\n") == strlen(name) && !strncmp(entry, name, strlen(name));
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    NEED_CONTEXT();
    for (char *entry = (char *)module; (entry = strstr(entry, ".entry"));) {
        entry += strlen(".entry");
        entry += strspn(entry, " \t\n");
        *function = (CUfunction)entry;
        if (named(entry, name)) return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule module) {
    NEED_CONTEXT();
    free(module);
    return CUDA_SUCCESS;
}

typedef struct {
    double seconds;
    CUresult trap;
    unsigned *values, count; /* The arguments of gpuenv_affine. Other kernels have no values. */
    bool wrong;
} Launch;

static void run_kernel(const void *data) {
    const Launch *launch = data;
    unsigned *values = launch->values, count = launch->count;
    run_for(launch->seconds);
    if (launch->trap) trap(launch->trap);
    if (!count) return;
    if (!allocated((CUdeviceptr)values, count * sizeof *values)) {
        trap(CUDA_ERROR_ILLEGAL_ADDRESS);
        return;
    }
    for (unsigned i = 0; i < count; i++) values[i] = values[i] * 3 + i;
    if (launch->wrong) values[count / 2] ^= 1;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra) {
    NEED_CONTEXT();
    if (!function) return CUDA_ERROR_INVALID_HANDLE;
    size_t block = (size_t)block_x * block_y * block_z;
    if (!grid_x || !grid_y || !grid_z || !block || block > 1024) return CUDA_ERROR_INVALID_VALUE;
    const char *entry = (const char *)function;
    Launch launch = {.seconds = atof(text("kernel_seconds", current()->device))};
    if (named(entry, "trap_assert")) launch.trap = CUDA_ERROR_ASSERT;
    if (named(entry, "trap_illegal")) launch.trap = CUDA_ERROR_ILLEGAL_ADDRESS;
    if (named(entry, "gpuenv_affine")) {
        size_t threads = (size_t)grid_x * block_x, count = *(unsigned *)parameters[1];
        launch.values = *(unsigned **)parameters[0];
        launch.count = threads < count ? threads : count;
        launch.wrong = number("wrong_result", current()->device);
    }
    return enqueue(stream, run_kernel, &launch, sizeof launch);
}

typedef struct {
    CUhostFn function;
    void *argument;
} HostCall;

static void call_host(const void *data) {
    const HostCall *call = data;
    call->function(call->argument);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
    NEED_CONTEXT();
    return enqueue(stream, call_host, &(HostCall){function, argument}, sizeof(HostCall));
}
