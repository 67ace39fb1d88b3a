"""Which configfs attributes a module has, without making a folder to look in."""

import re
from typing import List, Optional

from .operation import READ, Context, operation


@operation(READ)
def missing_stores(context: Context, module: str, names: List[str]) -> Optional[List[str]]:
    """Each attribute has a function MODULE_..._NAME_store. None if the kernel does not show its symbols."""
    seen = False
    # The module's BTF is quick to read and may leave functions out. kallsyms is slow and whole.
    for path in ("/sys/kernel/btf/" + module.replace("/", ""), "/proc/kallsyms"):
        try:
            with open(path, "rb") as file:
                stores = b" ".join(re.findall(module.encode() + rb"_\w+_store", file.read())).decode()
        except OSError:
            stores = ""
        seen = bool(stores)
        names = [name for name in names if "_" + name + "_store" not in stores]
        if not names:
            return []
    return names if seen else None
