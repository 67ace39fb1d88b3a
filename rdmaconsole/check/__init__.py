"""Finding trouble in a whole fabric.

`survey` and `walks` do the I/O. `expected` lists the paths, `cells` judges each with the rules of a diagnosis, and
the other rules, one file a family, are pure functions of what was read.
"""

from rdmaconsole.check.checking import check
from rdmaconsole.check.report import Cell, CheckReport

__all__ = ["Cell", "CheckReport", "check"]
