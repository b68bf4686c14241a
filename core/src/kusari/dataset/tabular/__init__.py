"""Datasets with named columns."""

from kusari.dataset.tabular.columns import from_data
from kusari.dataset.tabular.tabular_dataset import DelegateDataset, TabularDataset

__all__ = ["DelegateDataset", "TabularDataset", "from_data"]
