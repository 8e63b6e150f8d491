"""Lists the libraries that networks come from. To use another, add its `Encoder` to ENCODERS."""

from cvrunner.backbones.encoders.interface import Encoder
from cvrunner.backbones.encoders.monai_models import Monai
from cvrunner.backbones.encoders.timm_models import Timm
from cvrunner.backbones.encoders.transformers_models import Transformers

# They are asked in this order. timm takes any name, so it comes last.
ENCODERS: list[Encoder] = [
    Monai(),
    Transformers(),
    Timm(),
]
