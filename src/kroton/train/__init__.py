"""A training loop with validation, early stopping, logs and checkpoints. It is optional."""

from kroton.core import migration, serial
from kroton.train.logs import CSVLog, Log, TensorBoardLog
from kroton.train.loop import fit
from kroton.train.metrics import evaluate
from kroton.train.stopping import EarlyStopping

__all__ = ["CSVLog", "EarlyStopping", "Log", "TensorBoardLog", "evaluate", "fit"]

serial.publish(__name__)
migration.keep_old_paths(__name__)
