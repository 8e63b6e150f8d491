"""Takes the patients' ids out of the notes and the audit's findings, for the files that are passed around.

The ids themselves cannot be searched for: `7` may be an id or a count, a file's name may hold one, and a note may name
patients who are not in the cohort. But every message lists them after a colon, so the whole list goes.
"""

import re

LIST_OF_IDS = re.compile(
    r"(\b(?i:patient|id|group|unit|file|image|bag|slide|scan|row)s?\b(?:`\w+:|:(?! )|[^:])*+)"  # skips `key: value`
    # An id may hold a full stop, so a list ends only with the text or at the usual start of a sentence of advice.
    r": .*?(?=\. (?:If|They|Their|Each|To|Check) |\.?\Z)",
    re.DOTALL,
)
LISTS_NO_IDS = ("Some classes have fewer", "These sites have")


def without_ids(message: str, listed_in: str = "the terminal") -> str:
    """Returns the message without its lists of patients, of groups and of files."""
    return message if message.startswith(LISTS_NO_IDS) else LIST_OF_IDS.sub(rf"\1 ({listed_in} lists them)", message)
