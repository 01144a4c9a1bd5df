"""Checks the results of the CUDA target, and races it against PyTorch."""
