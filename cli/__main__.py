import sys

from kvloom.cli.main import main

sys.exit(main())
