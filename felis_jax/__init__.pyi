from . import streams
from .app.classifier import Classifier
from .app.model.sighting import Prediction
from .app.sources.images import read_image
from .core.checks import UNLABELLED
from .core.errors import InputError
from .core.learner import Info, Learner, State
from .methods.ern import ern, ern_lm
from .methods.ern_lrm import ern_lrm
from .methods.felis_plus import felis_plus
from .methods.felis_pretrained import felis_pretrained
from .methods.fesl import fesl_c, fesl_c_variant, fesl_s
from .methods.nogd import nogd
from .methods.odl import odl
from .parts.delayed import delayed
from .parts.hedged import hedged
from .parts.replayed import replayed
from .running.driver import Driver, Result, run
from .running.lanes import Lanes
from .running.trace import Trace

__version__: str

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
    "felis_pretrained",
    "fesl_c",
    "fesl_c_variant",
    "fesl_s",
    "hedged",
    "nogd",
    "odl",
    "read_image",
    "replayed",
    "run",
    "streams",
]
