"""`python -m minigluon`"""

import sys

from minigluon.cli import main

sys.exit(main())
