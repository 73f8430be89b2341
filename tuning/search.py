"""The same as `gmpcaps search`: python tuning/search.py RECIPE --out DIR"""

import sys

from keras_gmpcaps.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "search")
    main()
