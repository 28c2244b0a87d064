"""Wall time, in ms, of the first imports of a script."""

import sys
import time

began = time.perf_counter()
if sys.argv[1] == "rolebus":
    from rolebus import Action, Role, Team  # noqa: F401
else:
    from loguru import logger  # noqa: F401
    from pydantic import BaseModel

    # pydantic imports most of itself only for the first model.
    class First(BaseModel):
        name: str = ""


print((time.perf_counter() - began) * 1000)
