from arlenvs_train.cli import main

main()
