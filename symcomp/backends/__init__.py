"""The compiled targets: what they share, then the CPU and CUDA."""
