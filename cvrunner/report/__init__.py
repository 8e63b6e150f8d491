"""Turns stored tables into CSV files, figures and one HTML page. Needs neither Ray, torch nor the images."""
