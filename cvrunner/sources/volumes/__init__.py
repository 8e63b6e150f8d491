"""Reads CT and MRI as volumes in physical space, and masks onto their grids.

SimpleITK and pydicom are extras, so `volume`, `masks` and `series_source` import them only inside their functions.
"""
