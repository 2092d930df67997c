"""Convolution, pooling and normalisation, arranged for each kind of device."""
