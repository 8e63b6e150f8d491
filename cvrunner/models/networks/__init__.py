"""The torch modules of the learners, which import them only when they build one."""
