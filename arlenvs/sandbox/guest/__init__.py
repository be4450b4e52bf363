"""The code of a worker. It is sent to a bare interpreter, so it imports only the standard library and itself.

worker (warm; never sees a call) -> call (one for each call; enforces the limits) -> program (confined)
"""
