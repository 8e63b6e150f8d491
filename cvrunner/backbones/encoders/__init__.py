"""Where networks come from. To use another library, add its Encoder to ENCODERS."""

from cvrunner.backbones.encoders.interface import Encoder
from cvrunner.backbones.encoders.timm_models import Timm
from cvrunner.backbones.encoders.transformers_models import Transformers

# Asked in this order. timm takes any name, so it comes last.
ENCODERS: list[Encoder] = [
    Transformers(),
    Timm(),
]
