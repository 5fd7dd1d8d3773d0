# The public names. `surflow.__all__` is made from this list.

from . import densities as densities
from . import layers as layers
from . import maps as maps
from . import nets as nets
from . import operators as operators
from . import plots as plots
from . import spaces as spaces
from . import splits as splits
from . import testing as testing
from .api import fit as fit
from .api import load as load
from .common.errors import SurflowError as SurflowError
from .common.errors import SurflowWarning as SurflowWarning
from .common.registry import register as register
from .core.interfaces import Density as Density
from .core.interfaces import Layer as Layer
from .core.ledger import Ledger as Ledger
from .core.ledger import Term as Term
from .data import example_weather as example_weather
from .flows.approximation import Normalizer as Normalizer
from .flows.approximation import approximate as approximate
from .flows.flow import Flow as Flow
from .flows.train import train as train
from .inspection import inspect as inspect
from .metrics.comparison import Comparison as Comparison
from .metrics.comparison import compare as compare
from .metrics.information import Estimate as Estimate
from .metrics.information import entropy as entropy
from .metrics.information import kl_divergence as kl_divergence
from .metrics.information import mutual_information as mutual_information
from .metrics.information import total_correlation as total_correlation
from .model.base import Model as Model
from .model.prediction import Prediction as Prediction
from .report.copies import Copies as Copies
from .report.copies import find_copies as find_copies
from .report.page import Report as Report
from .report.two_sample import TwoSampleTest as TwoSampleTest
from .report.two_sample import two_sample_test as two_sample_test
from .schema.columns import Column as Column
from .schema.columns import ColumnInfo as ColumnInfo
from .schema.inspection import Schema as Schema
from .training import LearningCurve as LearningCurve

__version__: str
