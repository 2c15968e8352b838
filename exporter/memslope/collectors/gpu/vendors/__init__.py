"""One module for each GPU vendor, with a `BACKEND` in it. The registry skips names that begin with an underscore."""
