"""Flax modules, written for one image.

Axes: feature maps are `[H, W, C]`, kernels `[k, k, C_in, C_out]`, logits `[heads, classes]`.
"""
