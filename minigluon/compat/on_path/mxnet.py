"""What `import mxnet` finds in a new process of `multiprocessing`, whose parent ran `install`.

Such a process inherits `sys.path` and the environment, but no modules.
"""

import json
import os
import sys

from minigluon import compat

del sys.modules[__name__]  # an import gives whatever is there in the end
compat.install(*json.loads(os.environ[compat.ARGUMENTS_VARIABLE]))
