"""Reprieve's parts for PyTorch. Importing this package imports torch."""

from reprieve.torch._loader import DataLoader

__all__ = ["DataLoader"]
