/* libcuda: device memory. */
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

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *bytes, CUdeviceptr pointer) {
    NEED_CONTEXT();
    for (Allocation *each = allocations; each; each = each->next) {
        if (pointer < each->start || pointer >= each->start + each->bytes) continue;
        if (start) *start = each->start;
        if (bytes) *bytes = each->bytes;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    NEED_CONTEXT();
    *available = free_bytes(current()->device);
    *total = total_bytes(current()->device);
    return CUDA_SUCCESS;
}
