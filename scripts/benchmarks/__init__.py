"""Speed and memory, each as a ratio beside a peer or a baseline measured in the same run."""
