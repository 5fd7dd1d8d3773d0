"""Densities for the base of a flow."""

from .normal import Normal

__all__ = ["Normal"]
