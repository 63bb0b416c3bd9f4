"""Linear layers and their matmul kernels."""
