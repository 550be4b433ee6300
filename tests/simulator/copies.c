/* libcuda: copying and filling memory. Device memory is host memory. */
#include <string.h>

#include "driver.h"

static CUresult copy(void *to, const void *from, size_t bytes, CUdeviceptr on_device) {
    TRY(use_stream(CU_STREAM_LEGACY));
    TRY(wait_for_device());
    if (!allocated(on_device, bytes)) return CUDA_ERROR_INVALID_VALUE;
    memcpy(to, from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
    NEED_CONTEXT();
    return copy((void *)to, from, bytes, to);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
    NEED_CONTEXT();
    return copy(to, (void *)from, bytes, from);
}

typedef struct {
    void *to;
    const void *from; /* Null to fill with the value. */
    unsigned char value;
    size_t bytes;
} Transfer;

static void transfer(const void *data) {
    const Transfer *job = data;
    if (job->from) memmove(job->to, job->from, job->bytes);
    else memset(job->to, job->value, job->bytes);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    NEED_CONTEXT();
    Transfer job = {.to = (void *)to, .from = (void *)from, .bytes = bytes};
    return enqueue(stream, transfer, &job, sizeof job);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    NEED_CONTEXT();
    if (!allocated(to, bytes)) return CUDA_ERROR_INVALID_VALUE;
    Transfer job = {.to = (void *)to, .value = value, .bytes = bytes};
    return enqueue(stream, transfer, &job, sizeof job);
}
