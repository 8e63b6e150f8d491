"""Runs tasks: on Ray, or in this process. Only this package's `ray_` files import Ray."""
