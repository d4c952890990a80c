import sys

from evosweep.app.cli import main

sys.exit(main())
