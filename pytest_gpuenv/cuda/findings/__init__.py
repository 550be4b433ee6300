"""Finds what is wrong with the driver and the GPU, and between them and a framework's build."""
