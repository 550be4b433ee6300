/* cuBLAS's handles, which NVIDIA's library cannot make here. Given one, torch allocates its
   workspace as it does on a card. */
#include <cublas_v2.h>
#include <stdlib.h>

/* Calls that reach NVIDIA's library read the handle. Zeros tell it that this one is not set up. */
#define HANDLE_BYTES 65536

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = calloc(1, HANDLE_BYTES);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    return CUBLAS_STATUS_SUCCESS;
}
