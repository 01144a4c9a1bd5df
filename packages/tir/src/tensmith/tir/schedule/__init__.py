"""Schedules: the primitives that turn blocks into fast loops."""
