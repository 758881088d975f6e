"""Benchmarks of INT8 and FP8: speed on the CPU and on a GPU, and accuracy."""
