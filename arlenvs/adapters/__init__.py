"""Our environments in other projects' trainers and protocols. No module imports its peer until it is used."""
