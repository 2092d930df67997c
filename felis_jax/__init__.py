"""Online image classification that keeps working when the camera changes."""

from felis_jax import streams
from felis_jax.app.classifier import Classifier, Prediction
from felis_jax.app.sources.images import read_image
from felis_jax.core.checks import UNLABELLED
from felis_jax.core.errors import InputError
from felis_jax.core.learner import Info, Learner, State
from felis_jax.methods.ern import ern, ern_lm
from felis_jax.methods.ern_lrm import ern_lrm
from felis_jax.methods.felis_plus import felis_plus
from felis_jax.methods.fesl import fesl_c, fesl_c_variant, fesl_s
from felis_jax.methods.nogd import nogd
from felis_jax.methods.odl import odl
from felis_jax.parts.delayed import delayed
from felis_jax.running.driver import Driver, Result, run
from felis_jax.running.lanes import Lanes
from felis_jax.running.trace import Trace

__version__ = "0.1.0"

__all__ = [
    "UNLABELLED",
    "Classifier",
    "Driver",
    "Info",
    "InputError",
    "Lanes",
    "Learner",
    "Prediction",
    "Result",
    "State",
    "Trace",
    "delayed",
    "ern",
    "ern_lm",
    "ern_lrm",
    "felis_plus",
    "fesl_c",
    "fesl_c_variant",
    "fesl_s",
    "nogd",
    "odl",
    "read_image",
    "run",
    "streams",
]
