"""`python -m memslope`."""

from memslope.cli.main import main

main()
