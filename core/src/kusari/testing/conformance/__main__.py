import sys

from kusari.testing.conformance import main

sys.exit(main(sys.argv[1:]))
