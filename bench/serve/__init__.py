"""Benchmarks of `snug serve`, which they start on a free loopback port."""
