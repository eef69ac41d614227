import sys

from axsupervisor.cli.main import main

sys.exit(main())
