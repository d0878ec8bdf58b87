"""Open a door for staff, on synthetic embeddings. At a real door, use `DoorSensor`."""

import numpy as np
import veilmatch

random = np.random.default_rng(1)
staff = random.normal(size=(200, 512))
door = veilmatch.Gate(staff, threshold=0.6)

visitors = {"member of staff": staff[7] + 0.5 * random.normal(size=512), "stranger": random.normal(size=512)}
for visitor, face in visitors.items():
    print(f"{visitor}: {'open' if door.match(face) else 'stay shut'}")
