"""The model's side: chat, protocols, policies and episodes."""
