from memslope.cli.main import main

main()
