"""Turns stored tables into CSV files, figures and one HTML page. It needs neither Ray, torch nor the images."""
