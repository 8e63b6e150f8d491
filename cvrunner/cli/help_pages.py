"""What --help shows: the commands in the order of a study, and an example of each."""

from typing import Any

from typer.core import TyperGroup, TyperOption

# For each stage of a study, its commands, each with the arguments of an example
STAGES = {
    "Try it": {
        "demo": "--out results/demo",
        "example": "tutorial",
    },
    "Prepare the data": {
        "index": "dicom_export --out series.csv",
        "embed": "--data slides.csv --backbone phikon-v2 --out features",
        "init": "study.yaml --data images.csv",
        "audit": "--config study.yaml",
        "doctor": "--address auto",
    },
    "Run a study": {
        "cv": "--config study.yaml --set repeats=5",
        "fixed-split": "--data images.csv --frozen",
        "status": "results/cv",
    },
    "Read the results": {
        "report": "results/cv --subgroup sex",
        "explain": "results/cv --patient P001",
        "compare": "predictions.csv --reference baseline",
        "readers": "ratings.csv --model predictions.csv",
    },
    "Use the model": {
        "export": "results/cv --out model.cvrunner",
        "validate": "model.cvrunner --data other_hospital.csv",
        "predict": "model.cvrunner --data new.csv --out predictions.csv",
    },
}
ORDER = [name for commands in STAGES.values() for name in commands]


def stage_and_example(name: str) -> tuple[str, str]:
    (stage,) = (stage for stage, commands in STAGES.items() if name in commands)
    return stage, f"cvrunner {name} {STAGES[stage][name]}"


def without_python_types(parameters: list[Any]) -> list[Any]:
    """Typer shows `<bool>` beside a flag, as if it took a value, and `<list[str]>` beside one that may be repeated."""
    for option in (each for each in parameters if isinstance(each, TyperOption)):
        if option.is_flag:
            option.metavar = ""
        elif option.multiple and option.metavar is None:
            option.metavar = "<value>..."
    for argument in (each for each in parameters if not isinstance(each, TyperOption) and each.nargs != 1):
        argument.display_type_rich = lambda ctx: "<path>..."  # its metavar is its name
    return parameters


class CommandsByStage(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(self.commands, key=ORDER.index)

    def get_params(self, ctx: Any) -> list[Any]:
        return without_python_types(super().get_params(ctx))
