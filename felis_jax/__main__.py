"""`python -m felis_jax` is the `felis` command."""

from felis_jax.app.cli.main import felis

felis()
