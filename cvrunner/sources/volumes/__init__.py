"""Reads CT and MRI as volumes in physical space, and masks onto their grids.

SimpleITK is an extra, so these modules import it only inside their functions.
"""
