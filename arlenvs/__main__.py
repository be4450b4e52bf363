from arlenvs.cli import main

main()
