"""cuDNN: through torch where that has CUDA, and by itself where it has not."""
