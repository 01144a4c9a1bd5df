"""Runs PyTorch's own samples of its operators (OpInfo) through Tensmith, and compares."""
