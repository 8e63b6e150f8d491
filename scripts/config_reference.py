"""Writes the config's JSON Schema and the manual's tables of settings, from the descriptions of its keys.

In docs/configuration.md, a comment such as `<!-- keys: seed, folds..inner_folds -->` names the keys of the table
below it. A range follows the order of the model's fields.
"""

import json
import re
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from cvrunner.config import fields, volumes
from cvrunner.config.config import Config
from cvrunner.config.loading import SCHEMA
from cvrunner.config.training import ArmSettings, Flip, Search
from cvrunner.plan.defaults import GENERAL
from cvrunner.targets import TARGETS

MANUAL = Path(__file__).parents[1] / "docs/configuration.md"
TABLE = re.compile(r"(<!-- keys: (.*) -->\n)\n?(?:\|.*\n)*")
ONE_ARM = ("columns", "categorical")  # which may also stand outside `arms`
ONLY_IN_PYTHON = ("models", "rules")
# These stand for `flip_probability`, or depend on the cohort.
DEFAULTS = GENERAL | {"horizontal_flip": 0.5, "flip_probability": None, "methods": None}
KEYS = {
    **Config.model_fields,
    **{key: ArmSettings.model_fields[key] for key in ONE_ARM},
    **{f"search.{key}": field for key, field in Search.model_fields.items()},
}

NUMBER, TEXT, BOOLEAN = {"type": "number"}, {"type": "string"}, {"type": "boolean"}
# What each validator reads besides the type that it returns, which pydantic cannot know
OTHER_FORMS = {
    fields.AsText.func: [NUMBER, BOOLEAN],
    Flip.__metadata__[0].func: [BOOLEAN],
    volumes.Window.__metadata__[0].func: [{"enum": list(volumes.WINDOWS)}],
    volumes.ForEachAxis.func: [NUMBER],
}
SHORT_FORMS = {
    "Channel": [TEXT, NUMBER, {"type": "array", "items": NUMBER}],
    "OperatingPoint": [TEXT],
    "Range": [NUMBER, {"type": "array", "items": NUMBER}],
}


class AsTyped(GenerateJsonSchema):
    """This describes the values as people type them, and not as the model holds them."""

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        held, function = super().function_before_schema(schema), schema["function"]["function"]
        if function is fields.as_list:
            return {"anyOf": [held, held.get("items", {}), {"type": "null"}]}
        return {"anyOf": [held, *OTHER_FORMS[function]]} if function in OTHER_FORMS else held

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def path_schema(self, schema: Any) -> JsonSchemaValue:
        return TEXT

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


def default_of(key: str) -> Any:
    """Returns the default that a cohort other than BreakHis gets, or None if it is empty."""
    field: FieldInfo = KEYS[key]
    value = DEFAULTS.get(key, field.get_default(call_default_factory=True))
    return None if value in ([], {}) else value


def json_schema() -> str:
    schema = Config.model_json_schema(schema_generator=AsTyped)
    blocks, keys = schema.pop("$defs"), schema["properties"]
    keys |= {key: blocks["ArmSettings"]["properties"][key] for key in ONE_ARM}
    keys["outcome"] |= {"enum": [target.kind for target in TARGETS]}
    for key in ONLY_IN_PYTHON:
        del keys[key]
    for key in keys:
        if (default := default_of(key)) is not None:
            keys[key] = keys[key] | {"default": default}
    for key in blocks["ArmSettings"]["properties"].keys() & keys.keys():
        blocks["ArmSettings"]["properties"][key] = {"$ref": f"#/properties/{key}"}
    for name, block in blocks.items():
        del block["title"]
        block.pop("description", None)  # a docstring is for those who read the code
        blocks[name] = {"anyOf": [block, *SHORT_FORMS[name]]} if name in SHORT_FORMS else block
    heading = {"$schema": AsTyped.schema_dialect, "title": "cvrunner", "description": "The config of a study."}
    whole = heading | {"type": "object", "additionalProperties": False, "properties": keys, "$defs": blocks}
    return json.dumps(whole, indent=1, ensure_ascii=False) + "\n"


def keys_named(comment: str) -> list[str]:
    order, named = list(KEYS), []
    for part in comment.split(", "):
        first, _, last = part.partition("..")
        named += order[order.index(first) : order.index(last or first) + 1]
    return named


def manual() -> str:
    """Returns docs/configuration.md with its tables written anew."""

    def row(key: str) -> str:
        value = default_of(key)
        default = "" if value is None else f"`{value}`" if isinstance(value, str) else json.dumps(value)
        return f"| `{key.removeprefix('search.')}` | {default} | {KEYS[key].description} |\n"

    def table(found: re.Match[str]) -> str:
        return f"{found[1]}\n| key | default | meaning |\n|---|---|---|\n{''.join(map(row, keys_named(found[2])))}"

    return TABLE.sub(table, MANUAL.read_text(encoding="utf-8"))


if __name__ == "__main__":
    SCHEMA.write_text(json_schema(), encoding="utf-8")
    MANUAL.write_text(manual(), encoding="utf-8")
