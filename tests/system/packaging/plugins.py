"""usage: plugins.py LIBWEFT.SO

Opens copies of the library in one process, as a host does with plug-ins that each bring their own.

Weft keeps its per-thread state in static thread-local storage, which costs no call to reach. That puts ALL
of the library's `thread_local` variables there, and glibc has some 1,500 bytes for all copies together. So if
this fails, keep a pointer in the new variable, and the rest on the heap.
"""

import ctypes
import shutil
import sys
import tempfile

COPIES = 8

with tempfile.TemporaryDirectory() as folder:
    copies = [ctypes.CDLL(shutil.copy(sys.argv[1], f"{folder}/copy{i}.so")) for i in range(COPIES)]
for count, copy in enumerate(copies, 1):
    copy["_ZN4weft15set_num_threadsEi"](count)
counts = [copy["_ZN4weft11num_threadsEv"]() for copy in copies]
if counts != list(range(1, COPIES + 1)):
    sys.exit(f"expected each copy to keep its own thread count, but got {counts}")
