import sys

from evosweep.cli.main import main

sys.exit(main())
