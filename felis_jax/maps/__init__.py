"""From one camera to another: pairs, and the linear, convolutional and latent maps."""
