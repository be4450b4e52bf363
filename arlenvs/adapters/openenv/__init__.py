"""Any environment behind OpenEnv's WebSocket protocol, and a served one as an ordinary environment."""
