"""The version of roosig."""

__version__ = "0.2.3"
