"""From photographs to a private decision, with dlib's face model. Needs `face_recognition`.

Usage: python photographs.py ENROLLED.jpg PROBE.jpg...
"""

import sys

import face_recognition
import veilmatch

# It suits this model only. `veilmatch calibrate --save` makes one for your own model and cameras.
PROFILE = "dlib"


def faces_in(photograph: str) -> object:
    return face_recognition.face_encodings(face_recognition.load_image_file(photograph))


if len(sys.argv) < 3:
    sys.exit(__doc__)
try:
    login = veilmatch.Login(faces_in(sys.argv[1]), profile=PROFILE)
except veilmatch.InputError as error:
    sys.exit(f"{sys.argv[1]}: {error}")
for probe in sys.argv[2:]:
    try:
        print(f"{probe}: {'accepted' if login.verify(faces_in(probe)) else 'rejected'}")
    except veilmatch.InputError as error:
        print(f"{probe}: {error}")
