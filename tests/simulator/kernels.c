/* libcuda: modules, launches and the few kernels that the simulator knows by name. */
#include <elf.h>
#include <string.h>

#include "driver.h"

/* A module is a copy of its PTX, and a function points at its name in there. Machine code is not
   read, and has whatever function is asked for. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    NEED_CONTEXT();
    bool machine_code = !strncmp(image, ELFMAG, SELFMAG);
    if (!machine_code && !strstr(image, ".entry")) return CUDA_ERROR_INVALID_IMAGE;
    *module = (CUmodule)strdup(machine_code ? ELFMAG : image);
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
    if (!strcmp((char *)module, ELFMAG)) {
        *function = (CUfunction)strdup(name);
        return CUDA_SUCCESS;
    }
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

/* CuPy's CArray begins with these. */
typedef struct {
    float *values;
    ptrdiff_t count;
} Array;

static void add_arrays(const void *data) {
    const Array *left = data, *right = left + 1, *sum = left + 2;
    size_t bytes = sum->count * sizeof(float);
    for (const Array *each = left; each <= sum; each++)
        if (!allocated((CUdeviceptr)each->values, bytes)) return; /* A scalar, not an array. */
    for (ptrdiff_t i = 0; i < sum->count; i++) sum->values[i] = left->values[i] + right->values[i];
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
    if (named(entry, "cupy_add__float32_float32_float32")) {
        Array **given = (Array **)parameters, arrays[] = {*given[0], *given[1], *given[2]};
        TRY(enqueue(stream, add_arrays, arrays, sizeof arrays));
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
