"""Measurements against peers, and sweeps over real models. `make bench` and `make zoo` run them."""
