"""The same as `gmpcaps search`: python tuning/search.py RECIPE --out DIR"""

import sys

import gmpcaps_command

if __name__ == "__main__":
    sys.argv.insert(1, "search")
    gmpcaps_command.main()
