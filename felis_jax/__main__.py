"""`python -m felis_jax` is the `felis` command."""

from felis_jax.cli.main import felis

felis()
