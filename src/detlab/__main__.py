import sys

from detlab.cli.main import main

sys.exit(main())
