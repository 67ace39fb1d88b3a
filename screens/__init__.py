"""The Textual console.

`board` holds what is known and the tasks that keep it fresh; `topics` says how each kind of record is listed;
the `*_page` modules draw the board; `actions`, the forms and `plan_dialog` lead from a key to the core's plans.
"""

import os

# A key that follows a paint waits up to two frames. Textual reads this on import, and paints only what has changed.
os.environ.setdefault("TEXTUAL_FPS", "240")
