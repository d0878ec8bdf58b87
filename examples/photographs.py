"""From photographs to a private decision. Needs `pip install 'veilmatch[photos]'`.

Usage: python photographs.py ENROLLED.jpg PROBE.jpg...
"""

import sys

import veilmatch
from veilmatch.photos import embed

if len(sys.argv) < 3:
    sys.exit(__doc__)
try:
    login = veilmatch.Login(embed(sys.argv[1]), profile="dlib")
except veilmatch.InputError as error:
    sys.exit(f"{sys.argv[1]}: {error}")
for probe in sys.argv[2:]:
    try:
        print(f"{probe}: {'accepted' if login.verify(embed(probe)) else 'rejected'}")
    except veilmatch.InputError as error:
        print(f"{probe}: {error}")
