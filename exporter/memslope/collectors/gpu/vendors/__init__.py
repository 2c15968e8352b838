"""One module or package for each GPU vendor, with a `BACKEND` in it. The registry finds them here."""
