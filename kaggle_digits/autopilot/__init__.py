"""`run`: spends a time budget on trials and refits, then writes a submission.

`RunLoop` (loop.py) owns the task history, the measurements and the refit records. Whenever a slot
is free it passes a `RunState` snapshot to `select_next_task` (planner.py), a pure function, and
starts the `Task` that it returns. The planner holds the order of priorities; networks.py,
classical.py and refits.py each propose tasks.
"""
