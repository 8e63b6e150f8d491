"""What is known of the study that developed a model. It holds nothing of any one patient."""

from pydantic import BaseModel, ConfigDict

from cvrunner.core.model_ids import ModelId
from cvrunner.evaluation.shift import Moments


class Summarised(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Score(Summarised):
    """This is a headline metric of the development study. An end or a no-skill value that it lacks is NaN."""

    metric: str
    name: str  # as it stands within a sentence
    estimate: float
    low: float
    high: float
    no_skill: float


class DevelopedModel(Summarised):
    model: ModelId
    description: str  # a noun phrase
    scores: list[Score]
    predictions: list[Moments]  # of the held-out patients


class Development(Summarised):
    title: str
    design: str  # as in "cross-validation" or "test set"
    task: list[str]  # sentences on the cohort and the design
    scored: str  # as in "80 held-out patients"
    scored_units: int
    scored_classes: list[int]
    models: list[DevelopedModel]
    characteristics: list[tuple[str, str, str]]  # the characteristic, the level and the cell of Table 1
    moments: list[Moments]
    wide_columns: dict[str, list[str]]  # the numbers of each arm whose many columns are one of those quantities
    methods: list[tuple[str, str]]  # headings and paragraphs
    cautions: list[str]

    def of(self, model: ModelId) -> DevelopedModel:
        return next(each for each in self.models if each.model == model)
