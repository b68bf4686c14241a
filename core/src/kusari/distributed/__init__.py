"""Training on several processes and machines, over MPI. The names are ChainerMN's.

MPI is loaded only by :func:`create_communicator`. Under a launcher, a rank that fails ends the
whole job.
"""

from kusari.distributed import datasets, extensions, functions, iterators, links
from kusari.distributed.attendance import OutOfStep
from kusari.distributed.checkpoints import MultiNodeCheckpointer, create_multi_node_checkpointer
from kusari.distributed.communicator import Communicator, create_communicator
from kusari.distributed.datasets import DataSizeError, scatter_dataset, scatter_index
from kusari.distributed.extensions import create_multi_node_evaluator
from kusari.distributed.launch import launched, watch_rank
from kusari.distributed.links import MultiNodeChainList
from kusari.distributed.optimizer import MultiNodeOptimizer, create_multi_node_optimizer

CommunicatorBase = Communicator

watch_rank()

__all__ = [
    "Communicator",
    "CommunicatorBase",
    "DataSizeError",
    "MultiNodeChainList",
    "MultiNodeCheckpointer",
    "MultiNodeOptimizer",
    "OutOfStep",
    "create_communicator",
    "create_multi_node_checkpointer",
    "create_multi_node_evaluator",
    "create_multi_node_optimizer",
    "datasets",
    "extensions",
    "functions",
    "iterators",
    "launched",
    "links",
    "scatter_dataset",
    "scatter_index",
]
