"""Fused CPU kernels. Each has a plain PyTorch twin that specifies it and serves other devices and dtypes."""
