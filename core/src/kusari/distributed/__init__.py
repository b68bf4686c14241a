"""Training on several processes and machines, over MPI. The names are ChainerMN's.

Importing this starts nothing: MPI is loaded by :func:`create_communicator`.
"""

from kusari.distributed.attendance import OutOfStep
from kusari.distributed.communicator import Communicator, create_communicator
from kusari.distributed.launch import launched

__all__ = ["Communicator", "OutOfStep", "create_communicator", "launched"]
