"""The CUDA driver, NVML and the host, without any framework: bindings, checks and findings."""
