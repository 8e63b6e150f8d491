"""Where networks come from. To use another library, add its Encoder to ENCODERS."""

from cvrunner.models.encoders.interface import Encoder
from cvrunner.models.encoders.timm_models import Timm
from cvrunner.models.encoders.transformers_models import Transformers

# Asked in this order. timm takes any name, so it comes last.
ENCODERS: list[Encoder] = [
    Transformers(),
    Timm(),
]
