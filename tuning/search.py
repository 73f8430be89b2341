"""The same as `gmpcaps search`: python tuning/search.py RECIPE --out DIR"""

import sys

from keras_gmpcaps import cli

if __name__ == "__main__":
    sys.argv.insert(1, "search")
    cli.main()
