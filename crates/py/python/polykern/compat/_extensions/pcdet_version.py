"""`pcdet.version`, which OpenPCDet's setup.py writes when it builds the extensions."""

__all__ = ["__version__"]

__version__ = "0+unbuilt"
