from fedboost.cli.main import main

main()
