"""The views of findings for people and scripts: terminal, log notices, JSON and HTML. All their English is here."""
